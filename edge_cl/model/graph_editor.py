"""Append operations to a `.tflite`, without the TFLite schema, which tflite-runtime lacks.

A flatbuffer is written from its end, and refers only to what was written before. So the old file
becomes the end of the new one, whose tables can then refer to the old tensors, operators and
weights where they lie. Slot numbers and codes are those of TFLite's `schema.fbs`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers.number_types import Int32Flags
from flatbuffers.table import Table

from edge_cl.records import Array

_CODES, _SUBGRAPHS, _DESCRIPTION, _BUFFERS, _METADATA, _SIGNATURES = 1, 2, 3, 4, 6, 7  # of Model
_TENSORS, _INPUTS, _OUTPUTS, _OPERATORS, _NAME = range(5)  # of SubGraph
_FLOAT32, _INT32 = 0, 2


@dataclass(frozen=True)
class _Builtin:
    """An operator's code, and the type and fields of its options."""

    code: int
    options_type: int
    options: Mapping[int, Any]


_BUILTINS = {
    "CONCATENATION": _Builtin(2, 10, {0: np.int32(1)}),  # along axis 1
    "FULLY_CONNECTED": _Builtin(9, 8, {}),
    "L2_NORMALIZATION": _Builtin(11, 12, {}),
    "SOFTMAX": _Builtin(25, 9, {0: np.float32(1)}),
    "SUB": _Builtin(41, 28, {}),
    "REDUCE_MAX": _Builtin(82, 27, {0: np.uint8(1)}),  # keeping the axis
}


class GraphEditor:
    """A model of one subgraph, signature and output, to which operations can be appended.

    Tensors are known by their indices. Inside, a Python int is an offset of something written.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._builder = flatbuffers.Builder(len(content) + (1 << 16))
        self._start = self._aligned(np.frombuffer(content, np.uint8)) - 4
        self._model = self._follow(0)
        (self._subgraph,) = self._tables(self._model, _SUBGRAPHS)
        self._codes, self._buffers = (self._offsets(self._model, s) for s in (_CODES, _BUFFERS))
        self._tensors = self._offsets(self._subgraph, _TENSORS)
        self._operators = self._offsets(self._subgraph, _OPERATORS)

    def operands(self, position: int) -> tuple[list[int], list[int]]:
        """The inputs and the outputs of the original model's operator at this position."""
        operator = self._tables(self._subgraph, _OPERATORS)[position]
        inputs, outputs = (
            operator.GetVectorAsNumpy(Int32Flags, _place(operator, slot)).tolist()
            for slot in (1, 2)
        )
        return inputs, outputs

    def constant(self, name: str, value: Array) -> int:
        integer = value.dtype.kind == "i"
        data = np.ascontiguousarray(value, "<i4" if integer else "<f4").ravel().view(np.uint8)
        self._buffers.append(self._table({0: self._aligned(data)}))
        kind = _INT32 if integer else _FLOAT32
        self._tensors.append(self._tensor(name, value.shape, kind, len(self._buffers) - 1))
        return len(self._tensors) - 1

    def apply(self, operation: str, inputs: Sequence[int], name: str, shape: Sequence[int]) -> int:
        """Append one of the few operations that this module knows, and return its result."""
        self._tensors.append(self._tensor(name, shape))
        self._append(operation, inputs, len(self._tensors) - 1)
        return len(self._tensors) - 1

    def finish(
        self, operation: str, inputs: Sequence[int], name: str, shape: Sequence[int]
    ) -> bytes:
        """The new model. This operation gives its output, in place of the original's last one."""
        _, (output,) = self.operands(-1)
        del self._operators[len(self._tables(self._subgraph, _OPERATORS)) - 1]
        self._tensors[output] = self._tensor(name, shape)
        self._append(operation, inputs, output)
        subgraph = self._kept(self._subgraph, _INPUTS, _OUTPUTS, _NAME) | {
            _TENSORS: self._vector(self._tensors),
            _OPERATORS: self._vector(self._operators),
        }
        model = self._kept(self._model, _DESCRIPTION, _METADATA, _SIGNATURES) | {
            0: np.int32(3),  # the schema's version
            _CODES: self._vector(self._codes),
            _SUBGRAPHS: self._vector([self._table(subgraph)]),
            _BUFFERS: self._vector(self._buffers),
        }
        self._builder.Finish(self._table(model), file_identifier=b"TFL3")
        return bytes(self._builder.Output())

    def _append(self, operation: str, inputs: Sequence[int], output: int) -> None:
        builtin = _BUILTINS[operation]
        self._codes.append(self._table({0: np.uint8(builtin.code), 3: np.int32(builtin.code)}))
        operator = {
            0: np.int32(len(self._codes) - 1),
            1: self._integers(inputs),
            2: self._integers([output]),
            3: np.uint8(builtin.options_type),
            4: self._table(builtin.options),
        }
        self._operators.append(self._table(operator))

    def _tensor(
        self, name: str, shape: Sequence[int], kind: int = _FLOAT32, buffer: int = 0
    ) -> int:
        label = self._builder.CreateString(name)
        return self._table(
            {0: self._integers(shape), 1: np.uint8(kind), 2: np.int32(buffer), 3: label}
        )

    def _follow(self, position: int) -> Table:
        table = Table(self._content, position)
        return Table(self._content, table.Indirect(position))

    def _tables(self, table: Table, slot: int) -> list[Table]:
        """The original's tables in the vector at this slot."""
        place = _place(table, slot)
        return [self._follow(table.Vector(place) + 4 * i) for i in range(table.VectorLen(place))]

    def _offsets(self, table: Table, slot: int) -> list[int]:
        return [self._start - item.Pos for item in self._tables(table, slot)]

    def _kept(self, table: Table, *slots: int) -> dict[int, Any]:
        """The offsets of what the original's table refers to in these slots."""
        return {s: self._start - table.Indirect(table.Pos + _place(table, s)) for s in slots}

    def _aligned(self, data: Array) -> int:
        self._builder.Prep(16, len(data))
        return int(self._builder.CreateNumpyVector(data))

    def _integers(self, values: Sequence[int]) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, np.int32)))

    def _vector(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _table(self, fields: Mapping[int, Any]) -> int:
        builder = self._builder
        prepend = {
            int: builder.PrependUOffsetTRelativeSlot,
            np.uint8: builder.PrependUint8Slot,
            np.int32: builder.PrependInt32Slot,
            np.float32: builder.PrependFloat32Slot,
        }
        builder.StartObject(max(fields, default=-1) + 1)
        for slot, value in fields.items():
            prepend[type(value)](slot, value, 0)
        return int(builder.EndObject())


def _place(table: Table, slot: int) -> int:
    """How far into the table the field of this slot lies."""
    return int(table.Offset(4 + 2 * slot))
