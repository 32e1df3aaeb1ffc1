# A CNN from scratch, for the project's own images when they are too small for a backbone.
augment: {shift: 0.07, scale: 0.1, rotation: 10}
studies:
  learning_curve: {points: 4, seeds: 2}
