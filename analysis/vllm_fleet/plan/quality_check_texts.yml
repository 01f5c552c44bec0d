---
# Written for this project, so no model has memorised it. Scores compare only on equal text: a change starts afresh.
# yamllint disable rule:line-length
passages:
  - >-
    The ferry leaves the north quay at ten past six, weather permitting, and reaches the island a little before eight.
    In winter there is only one crossing a day, so anyone who misses the afternoon boat has to stay the night. The hotel
    closes in October, but the woman who runs the post office keeps two rooms above the shop, and she has never been
    known to turn a stranded visitor away, although she does expect them to help carry the parcels up from the harbour.
  - >-
    Bread rises because yeast turns sugar into carbon dioxide, and the gas is trapped by a network of proteins that forms
    when flour and water are mixed. A cold kitchen slows the process down, which is why some bakers leave their dough in
    the refrigerator overnight: the loaf takes longer, but it has more flavour. If the dough is left too long, the network
    weakens, the gas escapes, and the bread comes out of the oven flat and sour.
  - |
    def running_mean(values, window):
        """Return the mean of each full window, from left to right."""
        if window < 1:
            raise ValueError("window must be at least 1")
        total = sum(values[:window])
        means = [total / window]
        for index in range(window, len(values)):
            total += values[index] - values[index - window]
            means.append(total / window)
        return means
  - >-
    A tank holds 240 litres and is one quarter full. A pump adds 15 litres a minute while a leak lets out 3 litres a minute.
    How long does it take to fill the tank? The tank already holds 60 litres, so 180 litres are missing. Each minute the
    level rises by 15 - 3 = 12 litres. Dividing 180 by 12 gives 15, so the tank is full after 15 minutes.
  - >-
    Dear Ms Okafor, thank you for your letter about the delayed delivery. I have checked with our warehouse, and I am sorry
    to say that your order was sent to an old address. A replacement left this morning and should reach you by Thursday.
    We have refunded the cost of postage, and you do not need to return anything. If the parcel has not arrived by the end
    of the week, please write to me directly and I will look into it the same day.
  - >-
    The tenant shall keep the interior of the property in good condition and shall report any damage to the landlord as soon
    as is reasonably possible. Either party may end this agreement by giving two months' notice in writing. The deposit will
    be returned within fourteen days of the end of the tenancy, less the cost of any repairs that go beyond normal wear and tear.
  - >-
    When the service became slow on Monday, we first suspected the database, because the number of open connections had
    doubled. The real cause was a cache that had been restarted with an empty store. Every request now went to the disk,
    each took longer, and clients that timed out tried again, which added to the load. We limited the retries, let the cache
    fill gradually, and response times were back to normal within twenty minutes.
  - >-
    Le marché ouvre à sept heures, mais les meilleurs légumes sont vendus bien avant midi. Am Nachmittag regnete es so stark,
    dass wir zu Hause blieben und Karten spielten. Por la noche salimos a cenar con unos amigos que viven cerca del puerto.
  - >-
    Most of the heat that a house loses in winter goes through the roof and the walls, yet owners tend to replace their windows
    first, because windows can be seen and insulation cannot. A loft that has only ten centimetres of wool between the joists
    can usually be topped up in an afternoon, and the saving repays the cost within three or four years. Walls are harder. If
    they have a cavity it can be filled through small holes from outside, but solid brick must be covered on one face or the
    other, which either shrinks the rooms or changes the look of the street. Whatever is done, the house still has to breathe:
    cooking, washing and sleeping put several litres of water into the air each day, and if that cannot escape it settles on the
    coldest surface it can find. A small fan in the bathroom does more to prevent mould than any amount of special paint.
  - |
    async function fetchWithRetry(url, options = {}, attempts = 3) {
      for (let attempt = 1; attempt <= attempts; attempt++) {
        try {
          const response = await fetch(url, options);
          if (response.ok) {
            return await response.json();
          }
          if (response.status < 500) {
            throw new Error(`Request failed with status ${response.status}`);
          }
        } catch (error) {
          if (attempt === attempts) {
            throw error;
          }
        }
        // Wait twice as long each time, so that a busy server can recover.
        await new Promise((resolve) => setTimeout(resolve, 200 * 2 ** attempt));
      }
      throw new Error("The server did not answer.");
    }
  - >-
    Nobody in the orchestra could remember who had hired the second oboe. He had simply been there one September, a narrow man
    with a scarf, who counted his rests on his fingers and never came in late. He ate his lunch on the fire escape. When the
    conductor lost her temper, which was most Thursdays, he lowered his eyes to his reed and scraped at it with great tenderness
    until the storm had passed. In the spring the first oboe broke her wrist on the ice outside the stage door, and there was
    nothing for it but to give him the solo in the slow movement. He played it so simply that the cellos forgot to enter.
    Afterwards he wiped the instrument, folded the cloth in four, and asked whether anyone knew the time of the last bus.
  - >-
    The committee met on 14 May with seven members present. The minutes of the April meeting were approved with one correction:
    the quotation for the new fence was 3,850 and not 3,580. The treasurer reported a balance of 12,407.65, of which 5,000 is set
    aside for the roof. After some discussion it was agreed, by five votes to two, to raise the yearly fee from 45 to 50, with no
    change for members under eighteen. The secretary will write to the council about the street light by the gate, which has
    been out since February. The summer open day will be held on Saturday 12 July, from 11:00 to 16:00, and volunteers are still
    needed for the car park and the tea stall. The next meeting will be on 11 June at 19:30.
  - >-
    A glacier moves because ice under enough weight behaves less like a solid than like a very stiff paste. Snow that survives
    the summer is buried by the next winter's, the air is squeezed out of it, and after some decades it has become dense blue ice
    that creeps downhill. The surface, which carries no weight, stays brittle, and cracks into crevasses wherever the slope
    steepens. At the bottom, meltwater can lift the ice slightly off its bed and let it slide, dragging stones that scratch long
    parallel lines into the rock. The front of the glacier stands where melting exactly balances supply. When people say that a
    glacier is retreating, the ice is therefore still flowing forward; it is only melting faster than it arrives.
  - |
    Question: A shop sells notebooks for 3 each and pens for 2 each. On Monday it sold 40 items and took 104. How many of each did it sell?

    Answer: Let n be the number of notebooks and p the number of pens.

    We know that n + p = 40 and that 3n + 2p = 104.
    From the first equation, p = 40 - n. Putting that into the second gives 3n + 2(40 - n) = 104.
    This simplifies to 3n + 80 - 2n = 104, so n = 24, and then p = 40 - 24 = 16.

    To check: 24 notebooks bring 72 and 16 pens bring 32, which makes 104 in all.
    The shop sold 24 notebooks and 16 pens.
  - |
    server:
      host: 0.0.0.0
      port: 8443
      tls:
        certificate: /etc/app/tls/server.crt
        key: /etc/app/tls/server.key
    database:
      url: postgres://db.internal:5432/inventory
      pool_size: 20
      timeout_seconds: 30
    logging:
      level: info
      format: json

    {"name": "create_ticket", "arguments": {"title": "Printer on the second floor is offline", "priority": "high",
    "tags": ["hardware", "office"], "assignee": null, "notify": true}}
  - >-
    The patient is a woman of fifty-eight who has had a dry cough for six weeks, worse at night and when she lies flat. She has
    no fever, has not lost weight and has never smoked. Two months ago she was started on a new tablet for high blood pressure.
    Her chest is clear, her oxygen level is normal, and an X-ray taken last week shows nothing unusual. The timing makes the
    medicine the most likely cause, since about one in ten people who take drugs of that class develop such a cough. We agreed to
    change to a different class and to review her in a month. She knows to come back sooner if she becomes short of breath,
    coughs up blood or notices any swelling of the lips or tongue.
  - >-
    I bought this kettle after my old one began to leak, and after four months I have mixed feelings about it. It boils a full
    jug in about three minutes and is much quieter than the last, and the handle stays cool. On the other hand, the lid opens only
    half way, so it is awkward to fill and almost impossible to clean, and the window that shows the water level is hidden behind
    the handle, where nobody can read it. The blue light is bright enough to find the kitchen by. When I wrote to the maker about
    a loose switch they sent a new base within the week and did not ask for the old one back, which is why I am giving it three
    stars and not two. I would not buy it again at the full price.
  - >-
    When a central bank raises its interest rate, nothing happens to most prices for a long time. The first to notice are the
    banks, which pay more to borrow overnight and soon charge more for mortgages and business loans. Households whose payments go
    up have less to spend on other things, firms put off the new machine or the second branch, and the currency tends to rise,
    which makes imports cheaper. Only when shops find their goods harder to sell do they hesitate to raise prices, and only when
    jobs are harder to find do wages slow down. The whole chain may take a year and a half. That delay is what makes the task so
    difficult, for the bank must act on a forecast, and will not learn whether it did too much until it is too late to undo it.
  - |
    #include <stdio.h>
    #include <stdlib.h>

    /* Returns the index of the first element that is not less than key. */
    size_t lower_bound(const int *values, size_t count, int key)
    {
        size_t low = 0;
        size_t high = count;
        while (low < high) {
            size_t middle = low + (high - low) / 2;
            if (values[middle] < key) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        return low;
    }

    int main(void)
    {
        int primes[] = {2, 3, 5, 7, 11, 13};
        printf("%zu\n", lower_bound(primes, 6, 7));
        return EXIT_SUCCESS;
    }
  - |
    Customer: I was charged twice for my subscription this month. Can you help?
    Agent: I am sorry about that. Could you give me the last four digits of the card, and the date of each charge?
    Customer: It ends in 4417. One was on the 3rd and the other on the 5th.
    Agent: Thank you. I can see that the first payment was only reserved, because your bank answered too slowly, and that we tried again two days later. The first will be released by itself within five working days.
    Customer: So I do not have to do anything?
    Agent: That is right. If it is still on your statement next Monday, reply to this message and we will send your bank a letter. Is there anything else that I can do for you today?
    Customer: No, that is all. Thanks for explaining it.
  - >-
    For four people you need two onions, three cloves of garlic, a thumb of ginger, 300 grams of red lentils and a tin of
    tomatoes. Slice the onions thinly and cook them in oil over a low heat for a quarter of an hour, until they are soft and
    golden. Add the garlic and ginger with two teaspoons of cumin and one of turmeric, and stir for a minute. Rinse the lentils,
    tip them in with the tomatoes and a litre of water, and bring the pan to the boil. Simmer it uncovered for twenty-five minutes,
    stirring now and then so that nothing sticks. Season only at the end, with salt and the juice of half a lemon. It keeps for
    three days in the refrigerator and thickens as it stands, so add a little water when you warm it up.
  - >-
    La ville a décidé de fermer la rue principale aux voitures pendant tout l'été. Les commerçants craignaient de perdre des
    clients, mais la plupart ont constaté le contraire. Wer im Herbst Obstbäume pflanzt, sollte sie im ersten Jahr regelmäßig
    gießen und den Stamm vor Frost schützen. Mi abuela guardaba las cartas en una caja de galletas, atadas con una cinta azul.
    Il museo è aperto tutti i giorni tranne il lunedì. 这家小店已经开了二十多年，附近的人都喜欢来这里吃早饭。駅まで歩いて十分ぐらいかかります。
  - >-
    The home side started badly and were a goal down within five minutes, when a back pass stuck in the mud and left the
    goalkeeper stranded. For the rest of the half they hardly touched the ball. Whatever was said during the break had its effect,
    however, for they came out with a third man in midfield and began to win the second balls. The equaliser arrived on the hour,
    a header from a corner that the visitors will feel they should have cleared, and the winner four minutes from time, struck from
    the edge of the area by a seventeen-year-old who had come on for his first match. The result lifts them to ninth place, six
    points clear of the bottom three with five games left to play.
  - >-
    To find out whether the new timetable helped, we compared attendance in the twelve schools that adopted it with that in twelve
    similar schools that did not. Absence fell by 1.8 percentage points in the first group and by 0.6 in the second, a difference
    of 1.2 points with a 95% confidence interval from 0.3 to 2.1. The effect was largest among the oldest pupils and in the winter
    months. These results should be read with care. The schools were not assigned at random, and those that volunteered may have
    had more energetic leaders, who would have improved attendance in any case. We also followed them for only one year, so we
    cannot say whether the gain lasts once the change has stopped being new.
  - |
    ## Installing

    You need Python 3.10 or later. Create a virtual environment, and install the package into it:

        python -m venv .venv
        source .venv/bin/activate
        pip install -r requirements.txt

    ## Usage

    Run `photosort SOURCE TARGET` to copy your pictures into one folder for each month. These options change what it does:

    - `--move` removes each file from the source after it has been copied and checked.
    - `--dry-run` prints what would happen, and changes nothing.
    - `--format` sets the name of each folder, and defaults to `%Y-%m`.

    Files without a date are put in a folder called `unknown`. If two files have the same name, the second gets a number.
  - >-
    Crows remember faces. In one experiment, researchers wore a particular rubber mask while they trapped and ringed a few birds,
    and a different mask when they merely walked past. For years afterwards, anyone who crossed the grounds in the first mask was
    followed and scolded, while the second attracted no attention at all. More surprising was that the number of angry birds kept
    growing, long after most of those that had been caught were dead. Young crows had evidently learnt from their parents whom to
    distrust. It is tempting to call this culture, and some biologists do, though others prefer to keep that word for habits that
    are improved from one generation to the next and not merely handed down.
  - >-
    From the station, turn left and follow the river for about ten minutes until you reach an iron footbridge. Cross it, and take
    the steps that climb between the church and the old brewery. At the top you will find a small square with a fountain, where
    there is a market on Wednesdays and Saturdays. The castle is another twenty minutes up the cobbled lane in the far corner; it
    opens at nine and is free on the first Sunday of the month. Go early if you can, since the coaches arrive at about eleven and
    there is little shade on the walls. Those who would rather not walk can take bus number 4, which leaves every half hour, but
    note that the driver accepts only cards and that the last bus down is at a quarter past six.
  - >-
    We collect your name, your email address and a record of the orders that you place. We use them to deliver what you have bought,
    to answer your questions and to meet our duties under tax law. We do not sell them, and we share them only with the carrier and
    the payment provider, who may use them for no other purpose. Records of orders are kept for seven years, and everything else is
    deleted twelve months after you close your account. You may ask at any time to see what we hold about you, to have it corrected,
    or to receive a copy in a common format. We will answer within thirty days. If you are not satisfied with our answer, you have the
    right to complain to the supervisory authority of the country in which you live.
  - >-
    A hash table finds a value quickly by turning its key into a position in an array. If two keys land on the same position, the
    table must either keep a short list there or look for the next free slot, and both get slower as the array fills up. Most tables
    therefore grow when they are about two thirds full, by allocating an array twice the size and inserting everything again. One
    such step is expensive, but it happens so rarely that the average cost of an insertion stays constant. The weak point is the hash
    function itself. Someone who knows it can choose thousands of keys that all collide, and so turn every lookup into a search of
    the whole table, which is why many languages now mix in a random number that is chosen when the program starts.
  - >-
    My grandfather mended clocks in a room behind the house, and on the hour it was impossible to hold a conversation there. He never
    set them to strike together. He said that he liked to hear which one was ill. I was allowed to wind the sturdier ones on Sundays,
    counting the turns aloud, and to hold the tweezers while he looked for a screw that was smaller than a grain of salt. He was not a
    patient man with people, and I have often wondered where he found so much patience for brass. When he died we stopped them all,
    as the custom was, and the silence was so strange that my grandmother got up in the night and started them again.
questions:
  - Explain in two sentences why the sky is blue.
  - Write a Python function that reverses a string.
  - Suggest a name for a small bakery, and say why it suits.
  - What is twelve times eleven?
  - Give three tips for sleeping better.
  - Translate "Good morning, how are you?" into French.
  - What is the difference between weather and climate?
  - Write a polite message that declines an invitation to dinner.
