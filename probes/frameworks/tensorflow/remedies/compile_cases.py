"""Run a step under tf.function, for as long as its trace is shown to match its Python code.

Each case, which is one form of arguments in one Python state, goes through three stages:

1. The eager step runs, watched. It must change no Python state, and reach nothing outside.
2. When the case comes again, it is traced and tried on copies of the variables. The eager step
   runs once more, and must give the same.
3. From then on the graph runs, whenever all that the step can reach is as it was.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from ....core.component import describe
from ....core.frames import imported, other_threads, user_frame
from ....core.signals import raised_by_signal_handler
from .compile_code import Unfit
from .compile_graph import Graph
from .compile_reach import Reach
from .compile_settings import add_settings, global_counters
from .compile_snapshot import Snapshot, is_same
from .compile_values import Values
from .compile_watch import Stop, Watch, signal_handlers

# Each new case costs as much as some tens of eager steps, which this many compiled ones repay.
MAX_CASES, FIRST_CASES, REPAYING_CALLS = 12, 5, 100
# A case keeps the objects of its state alive, so it goes soon after another has replaced it.
STALE_CALLS = 20


class Done(NamedTuple):
    result: Any


class EagerTurn(NamedTuple):
    """An instruction to run the step eagerly this time.

    The caller runs the job's own step within `around`, and gives its result to `check`.
    """

    around: AbstractContextManager[None]
    check: Callable[[Any], None]


def check_names(function: Any) -> None:
    """Raise Unfit if the names that a step uses already show that it cannot be compiled."""
    reach = Reach(Snapshot())
    reach.add(function, function.__name__)
    reach.enter(function.__code__, function.__globals__)


class _Case:
    def __init__(self, function: Any, arguments: Values) -> None:
        self.key, self.objects = arguments.key, tuple(arguments.objects)
        self.state = Snapshot()
        self.reach = Reach(self.state)
        self.graph: Graph | None = None  # once it has passed its trial
        self.last_used = 0
        add_settings(self.state)
        self.reach.add(function, function.__name__)
        code, (args, kwargs) = function.__code__, arguments.whole
        named = [*zip(code.co_varnames[: code.co_argcount], args), *kwargs.items()]
        names = {id(value): name for name, value in named}
        for each in self.objects:
            self.reach.add(each, names.get(id(each), "an argument"))

    def difference(self, arguments: Values) -> str | None:
        if not is_same(self.objects, tuple(arguments.objects)):
            return "its arguments"
        return self.state.change()

    def check_result(self, result: Values, arguments: Values) -> None:
        tf = imported("tensorflow")
        if not all(isinstance(each, tf.Tensor) for each in result.data):
            raise Unfit("it returns an array, which would become a tensor")
        for each in result.objects:
            if not self.reach.holds(each):
                raise Unfit(f"it returns a new {type(each).__name__}")
        given = set(map(id, arguments.containers))
        for each in result.containers:
            if not isinstance(each, tuple) and (id(each) in given or self.reach.holds(each)):
                raise Unfit(f"it returns a {type(each).__name__} that the job shares")


class CompiledStep:
    def __init__(self, original: Any) -> None:
        self.original = original
        self.has_passed_a_trial = False
        self._cases: list[_Case] = []  # the last used first
        self._calls = 0
        self._unpaid_cases = 0.0

    def begin(self, args: Any, kwargs: Any) -> Done | EagerTurn:
        """Run the compiled step and return `Done`, or ask the caller to run it eagerly.

        If this raises, the job's state is as it was.
        """
        arguments = Values((args, kwargs))
        self._calls += 1
        case, difference = self._find(arguments)
        if case is None:
            self._unpaid_cases += 1
            if self._unpaid_cases > (MAX_CASES if self.has_passed_a_trial else FIRST_CASES):
                raise Unfit(f"it would be traced again and again, for changes in {difference}")
            return self._watch(_Case(self.original, arguments), arguments)
        self._use(case)
        if any(map(case.reach.holds, arguments.data)):
            raise Unfit("it is given a tensor or an array that it also reads by another name")
        if case.graph is None:
            return self._try(case, arguments)
        self._unpaid_cases = max(self._unpaid_cases - 1 / REPAYING_CALLS, 0.0)
        return Done(case.graph.run(arguments.data))

    def _find(self, arguments: Values) -> tuple[_Case | None, str]:
        """Return the known case that fits these arguments.

        If none does, return None and what keeps the last one from fitting.
        """
        differences = []
        for case in self._cases:
            if case.key == arguments.key:
                difference = case.difference(arguments)
                if difference is None:
                    return case, ""
                differences.append(difference)
        return None, differences[0] if differences else "its arguments"

    def _use(self, case: _Case) -> None:
        case.last_used = self._calls
        others = [
            other
            for other in self._cases
            if other is not case
            and (other.last_used > self._calls - STALE_CALLS or other.key != case.key)
        ]
        self._cases = [case, *others][:MAX_CASES]

    def _watch(self, case: _Case, arguments: Values) -> EagerTurn:
        watch, unread = Watch(case.reach, tracing=False), global_counters()
        for each in arguments.data:
            if type(each) is imported("numpy").ndarray:
                unread.add_array("an array that it is given", each)

        def check(result: Any) -> None:
            if watch.problem:
                raise Unfit(watch.problem)
            change = case.state.change() or unread.change()
            if change or arguments.has_changed():
                raise Unfit(f"it changes {change or 'its arguments'}")
            case.check_result(Values(result), arguments)
            self._use(case)

        return EagerTurn(watch, check)

    def _try(self, case: _Case, arguments: Values) -> EagerTurn:
        graph = self._trace(case, arguments)
        trial = graph.try_on_copies(arguments.data)

        def check(result: Any) -> None:
            trial.compare(Values(result))
            case.graph, self.has_passed_a_trial = graph, True

        return EagerTurn(trial, check)

    def _trace(self, case: _Case, arguments: Values) -> Graph:
        watch, counters = Watch(case.reach, tracing=True), global_counters()

        def run_step(symbolic: Values) -> Any:
            args, kwargs = symbolic.whole
            with watch:
                result = self.original(*args, **kwargs)
            if symbolic.has_changed():
                raise Unfit("it changes its arguments")
            case.check_result(Values(result), symbolic)
            return result

        has_ended = False
        try:
            graph = Graph(run_step, arguments)
            has_ended = watch.problem is None
        except (Stop, Exception) as error:
            if type(error) is Unfit or raised_by_signal_handler(error):
                raise
            watch.problem = watch.problem or f"it cannot be traced ({describe(error)})"
        finally:
            change = case.state.change() or counters.change()
            # A whole trace of code that left no mark eagerly may have left none now either.
            # The change would then be another thread's or a handler's, and must stay.
            if change and (not has_ended or watch.met_new_code or _runs_alone()):
                case.state.restore()
                counters.restore()
        if watch.problem or change:
            raise Unfit(watch.problem or f"it saw {change} change while it was traced")
        return graph


def _runs_alone() -> bool:
    return not signal_handlers() and not any(map(user_frame, other_threads().values()))
