"""An audit in three stages that stand alone: readings of pictures, estimates of rates, and a decision."""
