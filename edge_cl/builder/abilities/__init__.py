"""Training signatures that only some strategies need. `build --for-strategy` adds them.

Each is written once, over `Maths`, and leaves the bundle's other signatures as they are.
"""

from edge_cl.builder.abilities import adam, cosine, distillation, input_gradients, owm
from edge_cl.builder.abilities.trace import Ability
from edge_cl.records import ADAM, COSINE, DISTILLATION, INPUT_GRADIENTS, OWM

ABILITIES: dict[str, Ability] = {
    ADAM: Ability(adam.train, adam.inputs),
    OWM: Ability(owm.train, owm.inputs),
    COSINE: Ability(cosine.train, cosine.inputs),
    DISTILLATION: Ability(distillation.train, distillation.inputs),
    INPUT_GRADIENTS: Ability(input_gradients.train, lambda split, batch_size: {}),
}
