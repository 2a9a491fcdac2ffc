"""The experiments that tell TF32 rounding from a fault. `exact` is the oracle that builds without TF32."""

from onnxtrt_debug.backends.oracle import ask
from onnxtrt_debug.graph.values import Values
from onnxtrt_debug.parity.locate import TellWithOracle, locate
from onnxtrt_debug.parity.oracle import ParityOracle, PieceComparison
from onnxtrt_debug.search.fault import Fault
from onnxtrt_debug.search.partition import Part

_BUILDS_TO_GET_ONE_THAT_RUNS = 4
_TF32_MARGIN = 4  # how much the errors of two builds of one model can differ


def first_that_runs(oracle: ParityOracle, part: Part, samples: list[Values]) -> PieceComparison:
    """TensorRT-RTX can fail to run an engine in one process, and run it in the next."""
    for _ in range(_BUILDS_TO_GET_ONE_THAT_RUNS):
        outcome = oracle.compare(part.piece, samples=samples)
        if (outcome.verdict.stage, outcome.verdict.failure) != ("run", "rejected"):
            break
    return outcome


def find_faults_beyond_tf32(
    part: Part,
    oracle: ParityOracle,
    exact: ParityOracle,
    outcome: PieceComparison,
    exact_outcome: PieceComparison,
    tell: TellWithOracle,
) -> None:
    """For a segment that gives no results without TF32. A node is blamed only if its reproducer differs without it."""

    def tell_if_confirmed(fault: Fault, shown_by: ParityOracle) -> None:
        if ask(exact, fault.reproducer.piece).failure == "mismatch":
            tell(fault, shown_by)

    why = exact_outcome.verdict.message
    oracle.doubts.append(f"it differs, and TF32 rounding is not ruled out, as the engine without TF32 fails: {why}")
    locate(oracle, part.piece, outcome.verdict, tell_if_confirmed)


def without_tf32_rounding(exact: ParityOracle, tell: TellWithOracle) -> TellWithOracle:
    """For the search of an engine that does not run. A difference that it meets on the way may be TF32 rounding."""

    def tell_unless_rounding(fault: Fault, shown_by: ParityOracle) -> None:
        piece = fault.reproducer.piece
        if fault.reproducer.verdict.failure != "mismatch" or ask(exact, piece).failure == "mismatch":
            tell(fault, shown_by)

    return tell_unless_rounding


def errs_like_our_own_engine(oracle: ParityOracle, part: Part, outcome: PieceComparison, samples: list[Values]) -> bool:
    """Whether the user's engine is no further off than one that we build in TF32. It may be wrong in any way."""
    own = oracle.compare(part.piece, samples=samples)
    errors = {difference.output: difference for difference in own.parity.outputs}
    for theirs in outcome.parity.outputs:
        ours = errors.get(theirs.output)
        if theirs.status == "mismatch":
            if ours is None or (theirs.shape, theirs.nan, theirs.inf) != (ours.shape, ours.nan, ours.inf):
                return False
            if not theirs.max_abs <= _TF32_MARGIN * ours.max_abs:
                return False
    return True
