from dualvad_ray.cli import main

main()
