# Two rounds on a small model and generated problems, in a few minutes on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
rounds: 2
problems:
  train: arithmetic:train
  validation: arithmetic:validation
  per_round: 8
rollouts: {samples: 1, max_tokens: 256}
points: {marker: tokens, every: 24, limit: 6}
validation: {samples: 1, max_problems: 8}
trainer:
  learning_rate: 2.0e-5
  zero_stage: 0
  gradient_checkpointing: false
note: A model this small shows the machinery, not the paper's savings.
when:
  length-penalty: {problems: {per_round: 4}, rollouts: {samples: 2}}
