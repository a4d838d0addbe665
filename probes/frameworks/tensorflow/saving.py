"""Write each Keras model's weights file, and a `tf.train.Checkpoint` of everything else."""

from __future__ import annotations

import json
import re
from typing import Any

from ...census.locate import Located
from ...core.frames import imported
from ...saving.contents import RANDOM_STATE, Saver
from ...saving.folder import NotSaved, Staging
from .internals import MODELS, OPTIMIZERS, VARIABLE, is_eager, outermost_models

tf = imported("tensorflow")
# In this order, so that a variable is saved with what it is a part of.
_OTHERS = (("tensorflow.Module", "keras.Layer"), OPTIMIZERS, ("tensorflow.Generator",), (VARIABLE,))


def _variables(holder: Any) -> list[Any]:
    if isinstance(holder, tf.random.Generator):
        return [holder.state]
    own = [holder] if isinstance(holder, tf.Variable) else holder.variables
    return [vars(each).get("_value", each) for each in own]


def _refuse_other_workers(variable: Any) -> None:
    strategy = type(getattr(variable, "_distribute_strategy", None)).__name__
    if re.search("Collective|MultiWorker|ParameterServer", strategy):
        raise NotSaved(f"Under {strategy}, only all the workers together can save a model.")


class TensorFlowSaver(Saver):
    classes = (*MODELS, *(name for names in _OTHERS for name in names))

    def __init__(self, located: Located) -> None:
        self.notes = []
        self._optimizers = [each for _, each in located.objects(*OPTIMIZERS)]
        found = [(spot.tally.path, model) for spot, model in located.objects(*MODELS)]
        # With PyTorch behind it, a Keras model is saved as that framework's.
        found = [
            pair for pair in found if all(isinstance(v, tf.Variable) for v in _variables(pair[1]))
        ]
        for variable in (each for _, model in found for each in _variables(model)):
            _refuse_other_workers(variable)
        self._models = outermost_models(found)
        compiled = [getattr(model, "optimizer", None) for _, model in self._models]
        holders = (*(model for _, model in self._models), *filter(None, compiled))
        saved = {id(variable) for holder in holders for variable in _variables(holder)}
        self._others: dict[str, Any] = {}
        for spot, holder in (pair for names in _OTHERS for pair in located.objects(*names)):
            own = [each for each in _variables(holder) if isinstance(each, tf.Variable)]
            for variable in own:
                _refuse_other_workers(variable)
            if any(each._in_graph_mode for each in own):
                raise NotSaved("The job's variables are in a session. Use its own tf.train.Saver.")
            if not saved.issuperset(map(id, own)):
                saved.update(map(id, own))
                name = spot.tally.path
                self._others[f"{name} {len(self._others)}" if name in self._others else name] = (
                    holder
                )

    def has_weights(self) -> bool:
        return bool(self._models or self._others)

    def updates(self) -> int | None:
        return next((int(each.iterations.numpy()) for each in self._optimizers), None)

    def write(self, staging: Staging, random_state: dict[str, Any]) -> None:
        if not is_eager():
            raise NotSaved("The job is building a graph. Try again once it is stepping.")
        random_state["keras"] = {}
        for name, model in self._models:
            model.save_weights(staging.path_for([name], ".weights.h5"))
            # The weights file lacks the seeds of layers such as Dropout.
            weights = set(map(id, model.weights))
            seeds = (each for each in model.variables if id(each) not in weights)
            random_state["keras"][name] = [each.numpy().tolist() for each in seeds]
        if self._others:
            keywords = {re.sub(r"\W+", "_", k).strip("_"): v for k, v in self._others.items()}
            path = staging.path_for(list(self._others), "", "variables")
            tf.train.Checkpoint(**keywords).write(path)
        generator = imported("tensorflow.python.ops.stateful_random_ops").global_generator
        if generator is not None:
            random_state["tensorflow"] = generator.state.numpy().tolist()
        self.notes.append("TensorFlow does not tell the state of ops such as tf.random.normal.")
        with open(staging.path_for([RANDOM_STATE], ".json"), "w", encoding="utf-8") as file:
            json.dump(random_state, file)
