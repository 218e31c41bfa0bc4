"""A ROS 2 node that publishes a map of track ids for an `event_camera_msgs` topic. It has not been run.

python examples/ros2_node.py HEIGHT WIDTH
"""

import sys

import numpy as np
import rclpy
from event_camera_msgs.msg import EventPacket
from event_camera_py import Decoder
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

from evinsmos_jax import Events, Segmenter

height, width = map(int, sys.argv[1:3])
stream, decoder = Segmenter.load().stream((height, width), frames=False), Decoder()
rclpy.init()
node = rclpy.create_node("moving_objects")
publisher = node.create_publisher(Image, "moving_objects/ids", 1)


def on_packet(packet: EventPacket) -> None:
    decoder.decode(packet)
    events = decoder.get_cd_events()
    # Pass the sensor's own times. The header's stamp is ROS's clock, and only labels what is published.
    for _, found, track_ids in stream.add_events(Events(events["x"], events["y"], events["t"], events["p"])):
        ids = np.insert(track_ids, 0, 0).astype("<i4")[found.labels]
        size = {"height": height, "width": width, "step": 4 * width}
        publisher.publish(Image(header=packet.header, encoding="32SC1", data=ids.tobytes(), **size))


queue = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
node.create_subscription(EventPacket, "event_camera/events", on_packet, queue)
rclpy.spin(node)
