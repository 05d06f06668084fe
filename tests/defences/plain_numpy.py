"""The searches and networks as plain loops over one cloud, to check ours against."""

import numpy as np
from scipy.spatial.distance import cdist


def farthest_points(cloud, count):
    picked = [0]
    while len(picked) < count:
        picked.append(int(cdist(cloud, cloud[picked], "sqeuclidean").min(axis=1).argmax()))
    return np.array(picked)


def balls(cloud, centres, radius, count):
    hits = [np.flatnonzero(row < radius)[:count].tolist() for row in cdist(centres, cloud)]
    return np.array([own + own[:1] * (count - len(own)) for own in hits])


def interpolated(cloud, centres, features):
    rows = []
    for squares in cdist(cloud, centres, "sqeuclidean"):
        three = np.argsort(squares, kind="stable")[:3]
        rows.append(np.average(features[three], axis=0, weights=1 / np.maximum(squares[three], 1e-10)))
    return np.array(rows)


def without_outliers(cloud, k, alpha):
    means = np.array([np.sort(np.delete(row, own))[:k].mean() for own, row in enumerate(cdist(cloud, cloud))])
    kept = cloud[means < means.mean() + alpha * means.std()]
    return kept[np.arange(len(cloud)) % len(kept)]


def abstraction(cloud, features, count, radius, neighbours, mlp):
    """A level samples for itself, as the original's does."""
    centres = cloud[farthest_points(cloud, count)]
    members = balls(cloud, centres, radius, neighbours)
    return centres, mlp(np.concatenate([cloud[members] - centres[:, None], features[members]], axis=-1)).max(axis=1)


def ported_punet(weights, cloud, ratio):
    """PU-Net on IF-Defense's arrays, in that port's own order of channels."""

    def layers(values, *keys, relu=True):
        for key in keys:
            values = values @ weights[f"{key}.conv.weight"][:, :, 0, 0].T + weights[f"{key}.conv.bias"]
            values = np.maximum(values, 0) if relu else values
        return values

    centres, features, joined = cloud, cloud[:, :0], [cloud]
    for level, radius in enumerate((0.05, 0.1, 0.2, 0.3)):
        keys = [f"SA_modules.{level}.mlps.0.layer{number}" for number in range(3)]
        centres, features = abstraction(
            centres, features, len(cloud) >> level, radius, 32, lambda groups, keys=keys: layers(groups, *keys)
        )
        at_points = level and layers(interpolated(cloud, centres, features), f"FP_Modules.{level - 1}.mlp.layer0")
        joined.append(at_points if level else features)
    branches = [layers(np.hstack(joined), f"FC_Modules.{n}.layer0", f"FC_Modules.{n}.layer1") for n in range(ratio)]
    return layers(layers(np.vstack(branches), "pcd_layer.0.layer0"), "pcd_layer.1.layer0", relu=False)


def official_pointnet(variables, cloud):
    """PointNet on the arrays of a TensorFlow 1 checkpoint."""

    def linear(values, scope):
        kernel = variables[f"{scope}/weights"]
        return values @ kernel.reshape(-1, kernel.shape[-1]) + variables[f"{scope}/biases"]

    def hidden(values, scopes, prefix=""):
        for scope in (prefix + name for name in scopes.split()):
            moments = (f"{scope}/bn/{scope}/bn/moments/Squeeze{end}/ExponentialMovingAverage" for end in ("", "_1"))
            mean, variance = map(variables.get, moments)
            standard = (linear(values, scope) - mean) / np.sqrt(variance + 1e-3)
            values = np.maximum(standard * variables[f"{scope}/bn/gamma"] + variables[f"{scope}/bn/beta"], 0)
        return values

    def transformed(values, net, last):
        pooled = hidden(hidden(values, "tconv1 tconv2 tconv3", net).max(axis=0), "tfc1 tfc2", net)
        size = values.shape[1]
        return values @ (linear(pooled, net + last).reshape(size, size) + np.eye(size))

    features = hidden(transformed(cloud, "transform_net1/", "transform_XYZ"), "conv1 conv2")
    features = hidden(transformed(features, "transform_net2/", "transform_feat"), "conv3 conv4 conv5")
    return linear(hidden(features.max(axis=0), "fc1 fc2"), "fc3")
