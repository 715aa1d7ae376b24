name: burglary
description: >
  An alarm that burglars and earthquakes set off, and two neighbours who may ring when they hear it.
  After Pearl's example, with textbook numbers.

nodes:
  Burglary:
    states: [True, False]
    table: [0.001, 0.999]

  Earthquake:
    states: [True, False]
    table: [0.002, 0.998]

  Alarm:
    states: [True, False]
    parents: [Burglary, Earthquake]
    table:
      True, True: [0.95, 0.05]
      True, False: [0.95, 0.05]
      False, True: [0.29, 0.71]
      False, False: [0.001, 0.999]

  JohnCalls:
    states: [True, False]
    parents: [Alarm]
    table:
      True: [0.9, 0.1]
      False: [0.05, 0.95]

  MaryCalls:
    states: [True, False]
    parents: [Alarm]
    table:
      True: [0.7, 0.3]
      False: [0.01, 0.99]
