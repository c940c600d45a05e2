# The FCM paper's recipe for DukeMTMC-reID. Needs model.weights.
extends: market1501
calibration: {k: 8, temperature: 0.05, residual: 0}
clustering: {eps: 0.8}
