# What `dualvad scan` looks for: the classes of UCF-Crime, XD-Violence and MSAD.
# To change it, edit a copy (`dualvad incidents > mine.yaml`) and pass that with --config.
#
# An incident has a label, sentences that describe what one frame of it shows, and a question for the
# vision-language model. A plain phrase, such as "- a person climbs the fence", will also do.
# An event that fits several incidents of one family equally well gets the family's name. A bias is added to
# an incident's points: raise it if the incident is missed, and lower it if it raises false alarms. Without
# one, an incident gets that of the built-in one which it resembles.
screen:
  incidents:
    - label: abuse
      family: violence
      bias: 0.0
      question: Is someone hitting or mistreating a child, an old person or an animal?
      sentences:
        - an adult hits a small child
        - a carer slaps an old person in a chair
        - a man kicks a dog
        - someone drags a helpless person across the floor
        - a person violently shakes and throws a child
        - a man grabs a cowering woman by the hair
    - label: arrest
      family: violence
      bias: -0.5
      question: Are police officers arresting someone?
      sentences:
        - police officers pin a suspect to the ground
        - an officer handcuffs a man
        - police officers lead a struggling person away
        - armed police surround a man with his hands up
        - two officers wrestle with a suspect
        - police chase and tackle a running man
    - label: assault
      family: violence
      bias: 0.2
      question: Is someone attacking another person?
      sentences:
        - a man attacks a passer-by and knocks him down
        - attackers kick a victim who lies on the ground
        - someone beats a person with a stick
        - a group of men beat up one person
        - an attacker punches a victim from behind
        - a violent assault on a person
    - label: burglary
      family: property crime
      bias: -0.4
      question: Is someone breaking into a building?
      sentences:
        - a burglar forces a door open with a crowbar
        - an intruder climbs in through a window
        - a masked man breaks into a house at night
        - hooded thieves ransack a dark shop
        - a burglar climbs over a gate
        - an intruder with a torch searches an empty office
    - label: explosion
      family: fire or explosion
      bias: 0.0
      question: Is there an explosion?
      sentences:
        - a large explosion with a fireball
        - a blast throws debris and dust through the air
        - a building blows up
        - a bright flash and a cloud of smoke from an explosion
        - a bomb goes off in a street
        - a car explodes
    - label: fall
      bias: 0.4
      question: Has a person fallen to the floor?
      sentences:
        - a person falls to the floor
        - a person has collapsed and lies on the ground
        - someone slips and falls over
        - a person trips and lands on the floor
        - a person falls down the stairs
        - someone lies sprawled on the floor after a fall
        - a person loses balance and topples over
        - a person faints and collapses
        - an unconscious person lies face down
        - a person falls with arms flailing
        - a person falls off a chair
        - a person lies on the floor
    - label: falling object
      bias: 0.0
      question: Is something collapsing or falling down?
      sentences:
        - shelves collapse and goods crash to the floor
        - a tree falls across a street
        - a ceiling caves in and debris falls
        - a heavy load drops from a crane
        - a wall or a scaffold collapses in a cloud of dust
        - a large object topples over and crashes to the ground
    - label: fight
      family: violence
      bias: 0.6
      question: Are people fighting?
      sentences:
        - two people fight and punch each other
        - a brawl between several men
        - people wrestle and kick each other
        - a fist fight breaks out
        - men shove and grapple with each other
        - a violent fight between people
    - label: fire
      family: fire or explosion
      bias: 0.0
      question: Is something on fire?
      sentences:
        - flames and thick smoke from a fire
        - a building is on fire
        - a car is burning
        - a fire breaks out in a room
        - an arsonist pours fuel and sets it alight
        - smoke fills a room as something burns
    - label: flood
      bias: 0.0
      question: Is the place flooded with water?
      sentences:
        - flood water rushes down a street
        - a room is flooded with water
        - water gushes from a burst pipe
        - water pours through the ceiling
        - cars stand in deep muddy flood water
        - a wave of water bursts through a door
    - label: riot
      family: violence
      bias: 0.1
      question: Is there a riot?
      sentences:
        - rioters clash with police in the street
        - an angry mob throws stones
        - riot police with shields charge a crowd
        - protesters run through tear gas
        - a violent crowd behind burning barricades
        - a mob storms and loots a building
    - label: robbery
      family: violence
      bias: -0.6
      question: Is someone being robbed?
      sentences:
        - an armed robber threatens a cashier
        - masked robbers hold up a shop
        - a robber jumps over the counter and grabs the cash
        - a mugger snatches a bag from a woman
        - a man threatens a victim with a knife
        - people raise their hands during a robbery
    - label: shooting
      family: violence
      bias: 0.0
      question: Is someone aiming or firing a gun?
      sentences:
        - a man fires a handgun
        - a gunman aims a pistol at a person
        - someone shoots a rifle
        - people duck and flee from gunfire
        - a shootout with muzzle flashes
        - a person is shot and drops to the ground
    - label: shoplifting
      family: property crime
      bias: -0.8
      question: Is someone stealing goods from a shop?
      sentences:
        - a shoplifter hides goods under a jacket
        - a customer secretly slips an item into a bag
        - a thief steals a phone from a shop counter
        - a shoplifter stuffs merchandise into her clothes
        - a thief runs out of a store with stolen goods
        - a person steals from a display case
    - label: theft
      family: property crime
      bias: 0.6
      question: Is someone stealing something?
      sentences:
        - a thief breaks into a parked car
        - a thief steals a parked motorbike
        - someone cuts the lock of a bicycle and steals it
        - a thief steals a parcel from a porch
        - a pickpocket steals a wallet
        - thieves take the wheels off a car at night
    - label: traffic accident
      bias: 2.5
      question: Is there a traffic accident?
      sentences:
        - two cars collide on a road
        - a car crash
        - a wrecked car after a collision
        - a car slams into the side of another car
        - a car flips over
        - a car hits a pedestrian
        - a motorcyclist is knocked off in a collision
        - two cars crash head-on
        - a bus ploughs into pedestrians
        - a truck smashes into other vehicles
        - a vehicle mounts the pavement and hits people
        - a bus crashes
    - label: vandalism
      family: property crime
      bias: 0.0
      question: Is someone smashing or damaging property?
      sentences:
        - a vandal smashes a window
        - someone sprays graffiti on a wall
        - a man hits a parked car with a bat
        - a person kicks and breaks a glass door
        - a vandal throws a rock at a shop front
        - someone knocks things over and wrecks them

  # Ordinary scenes. A frame counts as an incident only as far as it fits one better than it fits these.
  calm:
    - traffic flows normally along a road
    - cars wait at a traffic light
    - cars and motorbikes pass through a junction
    - cars drive along a motorway
    - cars drive down a street at night with their headlights on
    - the view of the road ahead from a moving car
    - an empty street
    - a quiet street at night
    - a wet street on a rainy day
    - a street covered in snow
    - pedestrians walk along a pavement
    - people cross the road
    - a cyclist rides down a street
    - a crowd of people walks through a square
    - people stand and chat outdoors
    - cars are parked in a car park
    - a driver gets out of a parked car
    - cars refuel at a petrol station
    - an underground garage with parked cars
    - the quiet driveway of a house
    - an empty yard at night
    - a front porch and a garden
    - a courier brings a parcel to a door
    - a person opens a door and walks in
    - a closed gate and a fence
    - people stroll in a park
    - children play in a playground
    - a calm river
    - a swimming pool
    - customers browse the shelves of a shop
    - a customer pays the cashier at a counter
    - a shop assistant works behind a counter
    - an empty shop with tidy shelves
    - shoppers walk through a mall
    - people wait in a queue at a bank
    - a person uses a cash machine
    - guests sit at tables in a restaurant
    - staff prepare food in a kitchen
    - people work at desks in an office
    - an empty office
    - people walk through a lobby
    - an empty corridor
    - a person walks up the stairs
    - people stand in a lift
    - passengers wait on a station platform
    - passengers sit on a bus
    - pupils sit in a classroom
    - workers do their jobs in a warehouse
    - machines run in a factory
    - a building site on a working day
    - an empty living room
    - a person walks across a room
    - a person stands in a room
    - a person sits on a chair
    - a person bends down to pick something up
    - a person rests on a bed or a sofa
    - a family spends time at home
    - two people talk to each other
    - a close-up of a calm face
    - people play sport
    - a dog or a cat walks by
    - a dark picture in which nothing can be seen
    - a title screen with text and a logo
    - the logo of a police force
    - the logo of a news channel
    - a caption on a plain background
    # The encoders see most things from near by, in a region of the picture.
    - a car drives along a road
    - a car turns at a junction
    - two cars pass each other
    - cars follow each other in a lane
    - a lorry drives past
    - a bus drives down a street
    - a van drives by
    - a motorcyclist rides along a road
    - a car pulls into a parking space
    - headlights of a passing car
    - a pedestrian walks past parked cars
    - a man walks down a street
    - a woman walks with a bag
    - two people walk side by side
    - people walk past each other
    - a group of people stand together
    - a person stands and waits
    - a person looks at a phone
    - a person carries a box
    - a person pushes a trolley
    - a jogger runs by
    - two people shake hands
    - two friends hug
    - a person waves an arm
    - a person sits down
    - a person stands up from a chair
    - a person crouches to look for something
    - a person kneels on the floor
    - a person ties a shoelace
    - a person lies down on a bed
    - a person sweeps the floor
    - a person takes off a coat
    - people sit and talk
    - a person takes goods from a shelf
    - a person hands over money
    - a person works at a table
    - a person gets into a car
    - the legs of a person walking
    - leaves of a tree move in the wind
    - rain falls in front of a camera
    - a shadow on the ground
    - an empty floor
    - a bare wall
    - an empty road
    - a lamp shines in the dark
    - digits of a clock
    - a blurry picture
