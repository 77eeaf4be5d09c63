"""Run ONNX models through OpenCV."""

import hashlib
import threading

import cv2
import numpy as np

from osiriskit.arrays import Array

# An OpenCV network caches buffers for one input shape, and is not thread-safe.
_thread_state = threading.local()


class OnnxNetwork:
    """A thread-safe runner for an ONNX model with one input and one output."""

    def __init__(self, model: bytes) -> None:
        self.model_bytes, self.digest = model, hashlib.sha256(model).digest()

    def __call__(self, inputs: Array) -> Array:
        networks: dict[object, cv2.dnn.Net] = vars(_thread_state).setdefault("networks", {})
        if (key := (self.digest, inputs.shape)) not in networks:
            networks[key] = cv2.dnn.readNetFromONNX(np.frombuffer(self.model_bytes, np.uint8))
        networks[key].setInput(inputs)
        return networks[key].forward()
