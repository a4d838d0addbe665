"""Every number that a diagnosis turns on, with its reason."""

from mlwatch.units import MIB

# How much of a run is judged.
SHORTEST_S = 14.0  # outlasts the usual warm-up
SHORTEST_STEPS = 4  # within one step, memory rises and falls as it likes
SHORTEST_WITHOUT_STEPS_S = 60.0  # growth may still be imports, or data being loaded
RECENT_S = 600.0  # profiles and activities are judged over this much of the past
LEAD_SHARE = 0.35  # suspicion needs this much of a finding's window, so that proof comes in time
LEAST_STEPS = 8  # for any claim about steps, "Healthy" among them
LEAST_SAMPLES = 100  # of the stack: a share is then known to about 5 points
LEAST_CENSUSES = 3  # two cannot tell growth from a jump
LEAST_STRETCH_S = 2.0  # a shorter evaluation is part of the steps' own rhythm
TURNING_S, TURNING_STEPS = 1.0, 2  # until then, a new epoch has not shown its floor

# Growth.
LEAST_RISE = 8 * MIB  # less is lost among an allocator's own movements
LEAST_RATE = 0.4 * MIB / 60  # half a gibibyte a day
SURE_RISE = 4 * LEAST_RISE  # needs no second opinion from RSS, which may be reusing freed memory
LEAST_CERTAINTY = 6.0  # standard errors, since a rule is asked thousands of times a day
LEAST_HANDLES = 16  # a loader that restarts, or a pool of threads, moves them by less
LEAST_SLOWDOWN = 1.4  # a machine's own speed drifts by less
# Three rises that are kept are growth if they are alike, and stand out from the noise.
STAIRS_FACTOR = 2  # times the least steady rise, since three points prove less than eight
STAIRS_LIKENESS = 0.45  # the smallest over the largest. A warm-up's rises shrink faster.
STAIRS_OVER_NOISE = 4
SURE_GAINS = 3  # cycles in a row that each keep memory are a leak, however unlike their gains
LONGEST_PAUSE = 1.5  # times the longest pause from which the growth has gone on before
# A holder that nothing empties is still a leak after this long, or this many times its growing.
PAUSE_S, PAUSE_FACTOR = 600.0, 3
SLOWING = 0.7  # a warm-up's last third has at most this much of its first third's slope

# Sharing growth out.
LEAST_SHARE = 0.12  # a holder with less is a bystander, such as a list of loss values
MOST_OF = 0.6  # what a second cause must have of the growth, beside one that is known
NEXT_TO_NOTHING = 0.2  # of the growth
NEIGHBOURING_LINES = 2  # leaks this few lines apart count as one fault
TRACE_ERROR = 0.3  # a line's cost must be this close to what a step leaves behind
LEAST_UNCONFIRMED_RISE = 3 * LEAST_RISE  # below it, the heap's live bytes must agree with RSS
MOST_LIVE_SHARE = 0.3  # above it, the rise is a leak and not the allocator's doing
LEAST_UNRETURNED = 32 * MIB  # a heap takes a while to settle, after a cache has filled
LEAST_KEPT_PEAK = 256 * MIB  # by oneDNN's allocator. Any model's steps need about as much.
LEAST_RETRIES = 2  # of a GPU's allocator. One may be the first step's.

# Speaking, or waiting.
LONGEST_LOOK_S = 45.0  # the probe may be unable to trace, or its censuses may be slow
URGENT_S = 600.0  # with a limit this near, an alarm without a cause is better than none
LAST_MOMENT_S = 120.0  # the same, for growth that is going to end at a time that is not known
CRITICAL_S = 12 * 3600  # until a limit is reached: it would happen overnight
FITS = 0.9  # of the room. The rest is for the steps' own peaks.
LEAST_SPARE = 0.06  # of a limit. A batch's size varies by more.
LEAST_PEAK_SEEN = 0.5  # of a GPU's peak. A reading before a backward pass lacks only gradients.
LEAST_NEW_OBJECTS = 0.02  # of Python's blocks. So many more bring a full collection nearer.
LONGEST_COMPILE_S = 600.0  # a compiler that grows for longer is not running once

# What recurs. Fewer may be the start of a run, with its few shapes and models.
LEAST_REPEATS = 4
LEAST_TRACES = 8  # of a tf.function, which has one for each bucket of lengths
LEAST_OPS = 20
LEAST_TAPES = 20
LEAST_HOOKS = 50  # a model may well have one for each layer
LEAST_EAGER_STEPS = 10
LEAST_PYTHON_FUNCTIONS = 12  # of TensorFlow's. A dataset from a generator has three.
LEAST_DEAD_GRAPHS = 16  # tensors, whose graphs hold much that cannot be weighed
LEAST_DEAD_BYTES = 8 * LEAST_RISE  # in cycles, where memory does not grow for good

# Peaks.
LEAST_PEAK = 128 * MIB  # smaller ones decide no job's fate
LEAST_PEAK_FACTOR = 3  # times the inputs and result. Any op needs about twice.

# Time.
LEAST_INPUT_SHARE = 0.55  # most of the time, beyond the samples' error
LEAST_FEEDING_SHARE = 0.85  # a source beside the steps holds them up only if it never rests
FULLY_BUSY = 90  # per cent, of a GPU
LEAST_COMPUTING_NEIGHBOUR = 100 * MIB  # a CUDA context takes more, an idle display server less
LEAST_DISPATCH_SHARE = 0.6  # with large ops, compiling gains little
LEAST_MORE_THROTTLED = 0.4  # of the time. Many a healthy GPU touches its cap now and then.
LEAST_RANK_LEAD = 0.25  # of the time. Ranks that are alike differ by less.
SAME_PACE = 0.8  # ranks that are further apart are not in lockstep

LEAST_GC_SHARE = 0.2  # a job that makes many objects may well spend a tenth
LEAST_CPU_WAIT = 0.35  # of the time: a core that is shared with one other process gives a half
CROWDED = 2.5  # threads that want each core. A loader's and a framework's own come to about two.
LEAST_UNEXPLAINED_SLOWING_S = 60.0  # with no cause in sight, less may be the machine's own drift

# Hangs. They are to be named within 30 s or 20 steps, and looking takes a little of that.
HANG_S, HANG_STEPS = 24.0, 16
LEAST_STILL_S = 4.0  # between two looks that are compared
STILL_CPU = 0.1  # of a core. Heartbeats and the probe itself use less.

# Workers.
LEAST_WORKER_SHARE = 0.25  # one worker's census stands for all, which are not equally far
MANY_OBJECTS = 10_000  # fewer do not lie on enough pages for reading them to matter
LEAST_UNNAMED_WORKER_RISE = (
    6 * LEAST_RISE
)  # each. A fork's pages turn private as its parent writes.

# Over less time than this, one slow step would decide the time to finish.
LEAST_PACE_S = 3.0
# The probe tells the job's place in its loop every 10 s, or every 30 s when it saves time.
STALE_COURSE_S = 45.0
# An overflow passes within a few steps, once the loss scale has come down or the batch has gone by.
NON_FINITE_READINGS, NON_FINITE_STEPS, NON_FINITE_S = 3, 10, 2.0
