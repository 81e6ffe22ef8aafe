"""The web application that reviews a monitor's directory."""
