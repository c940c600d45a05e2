# The FCM paper's recipe for MSMT17. Needs model.weights.
extends: market1501
calibration: {k: 32, temperature: 1, residual: 0}
clustering: {eps: 0.7}
