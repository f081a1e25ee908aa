"""Training signatures that only some strategies need. `build --for-strategy` adds them.

Each is written once, over `Maths`, and leaves the bundle's other signatures as they are.
"""

from edge_cl.builder.update_rules import adam, cosine, distillation, input_gradients, owm
from edge_cl.builder.update_rules.trace import UpdateRule
from edge_cl.records import ADAM, COSINE, DISTILLATION, INPUT_GRADIENTS, OWM

UPDATE_RULES: dict[str, UpdateRule] = {
    ADAM: UpdateRule(adam.train, adam.inputs),
    OWM: UpdateRule(owm.train, owm.inputs),
    COSINE: UpdateRule(cosine.train, cosine.inputs),
    DISTILLATION: UpdateRule(distillation.train, distillation.inputs),
    INPUT_GRADIENTS: UpdateRule(input_gradients.train, lambda split, batch_size: {}),
}
