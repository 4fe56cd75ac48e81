from ctxfold.cli import main

main(prog_name="ctxfold")
