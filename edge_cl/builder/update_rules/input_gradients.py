"""The gradient of the cross-entropy with respect to the latents, for GMED. It changes nothing."""

from edge_cl.builder.update_rules.trace import Tensors, Trace


def train(t: Trace) -> tuple[Tensors, Tensors]:
    m, split = t.maths, t.split
    done = t.forward([*split.tail, t.head], {}, t.state)
    loss, dlogits = t.cross_entropy(done.values[t.head.name])
    found = done.backward({t.head.name: dlogits})
    parts = [m.reshape(found[n], (-1, s)) for n, s in zip(split.cut, split.cut_sizes, strict=True)]
    return {"loss": loss, "gradients": m.concat(parts, 1)}, {}
