"""The same race in Box2D, as an independent check and as the baseline for speed.

Box2D's soft distance joints take a frequency and a damping ratio, as our springs do, but they are
integrated implicitly, and contacts are solved by iteration. Joints are small discs that cannot
roll or touch each other. This module never imports jax, so that its worker processes stay light.
"""

import math
from itertools import pairwise

import Box2D

import physics
from experiments.common import amplitude_limit

RADIUS = 0.02
REACH = 3000.0  # Further than any walker goes.
DEFAULTS = physics.Constants()


def flat():
    return [(-REACH, 0.0), (REACH, 0.0)]


def bumpy(wavelength=21.0, height=4.0, pieces=16, waves=40):
    steps = range(-waves * pieces, waves * pieces + 1)
    return [
        (k * wavelength / pieces, height / 2 * (1 - math.cos(2 * math.pi * k / pieces)))
        for k in steps
    ]


def displacement(walker, floor, seconds=10.0, rate=60, constants=DEFAULTS):
    """The travel in x of the centre of mass. `floor` is a list of (x, y), from left to right."""
    world = Box2D.b2World(gravity=(0, -constants.gravity), doSleep=False)
    chain = Box2D.b2ChainShape(vertices_chain=floor)
    world.CreateStaticBody().CreateFixture(shape=chain, friction=constants.friction)

    xs = [x for x, _ in walker["joints"]]
    middle = (min(xs) + max(xs)) / 2
    lift = max(_height(floor, x - middle) - y for x, y in walker["joints"])
    bodies = []
    for x, y in walker["joints"]:
        position = x - middle, y + lift + RADIUS + Box2D.b2_polygonRadius
        body = world.CreateDynamicBody(position=position, fixedRotation=True)
        body.CreateCircleFixture(
            radius=RADIUS,
            density=1 / (math.pi * RADIUS**2),
            friction=constants.friction,
            groupIndex=-1,
        )
        bodies.append(body)

    muscles = []
    for first, second, details in walker["muscles"]:
        rest = math.dist(walker["joints"][first], walker["joints"][second])
        joint = world.CreateDistanceJoint(
            bodyA=bodies[first],
            bodyB=bodies[second],
            anchorA=bodies[first].position,
            anchorB=bodies[second].position,
            frequencyHz=constants.spring_frequency,
            dampingRatio=constants.damping_ratio,
        )
        if details["type"] == "muscle":
            limit = amplitude_limit(rest)
            muscles.append(
                (joint, rest, max(-limit, min(details["amplitude"], limit)), details["phase"])
            )

    start = sum(body.position.x for body in bodies)
    for step in range(round(seconds * rate)):
        cycles = step / rate / constants.muscle_period
        effort, angle = min(cycles, 1), 2 * math.pi * cycles
        for joint, rest, amplitude, phase in muscles:
            joint.length = rest + effort * amplitude * math.sin(angle + phase)
        world.Step(1 / rate, 8, 3)
    return (sum(body.position.x for body in bodies) - start) / len(bodies)


def _height(floor, x):
    (x0, y0), (x1, y1) = next((a, b) for a, b in pairwise(floor) if b[0] >= x)
    return y0 + (y1 - y0) * (x - x0) / (x1 - x0)
