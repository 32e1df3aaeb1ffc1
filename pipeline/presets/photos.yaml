# A solved head on frozen DINOv2 features (Oquab et al. 2023), for the project's own images.
data: {image_size: 224}
model: {name: "timm:vit_small_patch14_dinov2.lvd142m", pretrained: true, tune: last, head: auto}
# These apply once model.tune, model.dropout or augment calls for gradient steps.
train: {lr: 0.0003, batch_size: 16, max_epochs: 10, patience: 3}
studies:
  learning_curve: {}
