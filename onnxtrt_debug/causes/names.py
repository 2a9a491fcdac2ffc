"""Finds the names of nodes and tensors in a message, so that they can be reported and never mistaken for its words."""

from functools import cache

from onnxtrt_debug.causes.patterns import PatternSet, expression

_LAYER_TYPE = r"(?:I[A-Z]\w+Layer )"
_SCOPE = r"(?:\(Unnamed Layer\* \d+\) \[\w+\]\S*|[^\s:()\[][^\s:()]*(?:::?[^\s:()]+)*)"

# Where a message names the layer or node at fault, best first.
_SUBJECTS = (
    r"with name: (.*?) and operator:",
    r"implementation for node (.+?)(?: due to insufficient|, try increasing|\.\)|\.? In \w+ at |\.(?:\s|$)|$)",
    r"(\{ForeignNode\[.*?\]\})",
    r"(?m)Invalid Node - (.+?)\s*(?:$|\w+::\w+: Error Code|\[\w+\.cpp::)",
    r"failed\. (.+?) has no runners",
    rf"{_LAYER_TYPE}?({_SCOPE}): (?:reshaping failed|dimensions not compatible|ISliceLayer has out)",
    rf"\({_LAYER_TYPE}(.+?): ",
    rf"\s{_LAYER_TYPE}({_SCOPE}): ",
    r"(\[[A-Z_]+\]-\[.*?\]-\[.*?\]): ",  # Torch-TensorRT
    rf"Error Code \d+: [A-Za-z ]+ \(({_SCOPE}): ",
    r"\bLayer (.+?) failed validation",
    rf"^({_SCOPE}): (?:[a-z]|I\w+Layer|[A-Z][a-z]+ [a-z])",
)
_OTHERS = (
    r"While parsing node number \d+ \[(.*)\]:",
    r"(?:for tensor|initializer|Node name): (\S+)",
    r"(?:Network input|First input|second input) (\S+) (?:is|has) ",
    r"ERROR: (\S+):\d+ In function importInput",
    r"Layer _: (\S+): ",  # the builder repeats the name
)
# Words that stand where a name would, at the head of a message.
_NOT_A_NAME = (
    r"(?:[A-Z]+_[A-Z_]+|ERROR|WARNING|\w*(?:Error|Exception)|I[A-Z]\w+::\w+|\S+\.(?:cpp|cc|h|hpp|cu|py|so)\b\S*|Internal|Instruction|"
    r"Signal|Note|Error\[\d+\]|condition|error|what|bash|TensorRT|Reason|pybind11\S*)"
)
_PROSE = ("applied to ", "must ", "inputs ", "has ", "cannot ", "requires ", "does ")  # after a layer's type


@cache
def _places() -> PatternSet[str]:
    """Says in one pass which patterns are worth taking a message apart with."""
    return PatternSet((f"(?-i){pattern}", pattern) for pattern in (*_SUBJECTS, *_OTHERS))


def _is_name(text: str, pattern: str) -> bool:
    if text.startswith(_PROSE):
        return False
    return _SCOPE not in pattern or not expression(_NOT_A_NAME).fullmatch(text)


def subject(message: str) -> str | None:
    """The node or layer that an error message is about, as printed."""
    present = _places().search(message)
    for pattern in _SUBJECTS:
        found = pattern in present and expression(pattern).search(message)
        if found and _is_name(found[1], pattern) and found[1].strip():
            return str(found[1])
    return None


def blank_names(message: str) -> str:
    """The message with `_` in place of each name."""
    if (name := subject(message)) and " " in name:  # the patterns below cannot tell where such a name ends
        message = message.replace(f"{name}: ", "_: ")
    present = _places().search(message)
    for pattern in (*_SUBJECTS, *_OTHERS):
        if pattern in present:
            for found in reversed(list(expression(pattern).finditer(message))):
                if _is_name(found[1], pattern):
                    message = f"{message[: found.start(1)]}_{message[found.end(1) :]}"
            present = _places().search(message)
    return message
