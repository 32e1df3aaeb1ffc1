# The model of the preset photos, then fine-tuned with augmentation. The solved head is epoch 0,
# and is kept unless a later epoch is better on validation rows. Slow without a GPU.
data: {image_size: 224}
augment: {flip: true, shift: 0.06, scale: 0.15, rotation: 10, brightness: 0.15, contrast: 0.15}
model: {name: "timm:vit_small_patch14_dinov2.lvd142m", pretrained: true, tune: all, head: auto}
train: {lr: 0.0003, batch_size: 16, max_epochs: 10, patience: 4}
studies: {}
