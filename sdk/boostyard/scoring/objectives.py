"""The objectives whose models predict classes."""

BINARY_OBJECTIVES = ("binary:logistic", "binary:logitraw", "binary:hinge")
MULTI_CLASS_OBJECTIVES = ("multi:softprob", "multi:softmax")
