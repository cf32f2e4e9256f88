"""The stage protocol, observations, training sets, and risk estimation by SURE or a masked loss."""
