import pytest

from tests.generated.bench import Tally, open_bench
from tests.generated.program import GENERATORS, load_generator


@pytest.mark.framework
@pytest.mark.parametrize("name", GENERATORS)
def test_generated_programs_give_the_same_results_under_the_remedy(name):
    tally = Tally(name)
    with open_bench(name) as bench:
        for seed in range(getattr(load_generator(name), "QUICK", 6)):
            tally.add(bench.run(seed))
    assert tally.passed, "\n".join(map(str, [tally, *tally.failures]))
