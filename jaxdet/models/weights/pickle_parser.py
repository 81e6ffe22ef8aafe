"""Reading a pickle as plain data. Nothing that it names is imported, built or called."""

import pickletools
from dataclasses import dataclass, field
from typing import Any

_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE",
    "BINBYTES", "SHORT_BINBYTES", "BINSTRING", "SHORT_BINSTRING",
}  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}


@dataclass(eq=False)
class Record:
    """An object in a pickle, not constructed: its callable's name, arguments and state."""

    name: str
    arguments: list[Any] = field(default_factory=list, repr=False)
    items: dict[Any, Any] = field(default_factory=dict, repr=False)
    state: Any = field(default=None, repr=False)


def parse_pickle(data: bytes) -> Any:
    """Return the pickle's value, with tuples and sets as lists, and every object as a `Record`.

    A persistent id is a record called "persistent". Raises ValueError if `data` is malformed.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def pop_values(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    def pop_to_mark() -> list[Any]:
        return pop_values(len(stack) - marks.pop())

    value: Any
    try:
        for opcode, value, _ in pickletools.genops(data):
            match opcode.name:
                case name if name in _LITERALS:
                    stack.append(value)
                case name if name in _CONSTANTS:
                    stack.append(_CONSTANTS[name])
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[value])
                case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                    memo[len(memo) if value is None else value] = stack[-1]
                case "MARK":
                    marks.append(len(stack))
                case "EMPTY_TUPLE" | "EMPTY_LIST" | "EMPTY_SET":
                    stack.append([])
                case "EMPTY_DICT":
                    stack.append({})
                case "TUPLE" | "FROZENSET":
                    stack.append(pop_to_mark())
                case "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(pop_values(int(opcode.name[-1])))
                case "APPEND" | "APPENDS" | "ADDITEMS":
                    items = pop_values(1) if opcode.name == "APPEND" else pop_to_mark()
                    target = stack[-1]
                    (target.arguments if isinstance(target, Record) else target).extend(items)
                case "SETITEM" | "SETITEMS":
                    items = pop_values(2) if opcode.name == "SETITEM" else pop_to_mark()
                    target = stack[-1].items if isinstance(stack[-1], Record) else stack[-1]
                    for key, item in zip(items[::2], items[1::2], strict=True):
                        target[Record("key", key) if isinstance(key, list) else key] = item
                case "GLOBAL":
                    stack.append(Record(value.replace(" ", ".")))
                case "STACK_GLOBAL":
                    stack.append(Record(".".join(pop_values(2))))
                case "REDUCE" | "NEWOBJ":
                    constructor, arguments = pop_values(2)
                    stack.append(Record(constructor.name, arguments))
                case "BUILD":
                    state = stack.pop()
                    stack[-1].state = state
                case "BINPERSID":
                    stack.append(Record("persistent", stack.pop()))
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case name:
                    raise ValueError(f"the pickle instruction {name} is not supported")
        return stack.pop()
    except (LookupError, AttributeError, TypeError) as error:
        raise ValueError(f"malformed pickle: {error!r}") from None
