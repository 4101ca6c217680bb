"""The parts of a ROS bag: its files, its pictures, its poses and its clocks. `io/bags.py` puts them together."""
