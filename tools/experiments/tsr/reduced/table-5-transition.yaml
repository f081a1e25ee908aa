# Table 5: the ablations, under gradual transitions (q).
# One seed; tables-1-4-mnist.yaml has the default setting on the same stream.
model: grey
data: mnist
scenario: task-sequential
stream: {batch_size: 40, train_fraction: 0.05, validation_per_task: 500, epochs: 20}
seeds: 1
evaluate_every: 700
strategy:
  - tf-tsr
  - tf-tsr-no-replay
  - tf-tsr-no-recognition
sweep:
  stream.transition: [0.4]
