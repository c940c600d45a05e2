# The default method on all of VeRi-776, whose vehicles are square. Not run yet.
extends: market1501-full
model: {input_size: 224x224}
