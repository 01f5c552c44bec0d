---
# What a checkpoint is calibrated on, beside the user's requests. Written for this project, and apart from the texts of
# the quality check, so that the check judges a checkpoint on text that it was not fitted to.
passages:
  - >-
    To change a bicycle tyre, first let out whatever air is left and push both beads into the middle of the rim, where it
    is deepest. Hook one lever under the bead opposite the valve, clip it to a spoke, and slide a second lever round until
    that side comes free. Pull out the tube and run a finger slowly along the inside of the tyre, because the thorn or flake
    of glass that caused the puncture is often still there. Put a little air into the new tube so that it holds its shape,
    tuck it in, and roll the bead back with your thumbs rather than with a lever. Before you pump it up fully, squeeze the
    tyre all the way round and look for any part of the tube that is pinched, or you will be doing the job twice.
  - |
    class RateLimiter:
        """Allows a burst of requests, and then a steady rate."""

        def __init__(self, rate, burst, clock=time.monotonic):
            self.rate = rate
            self.burst = burst
            self.tokens = burst
            self.clock = clock
            self.updated = clock()

        def allow(self, cost=1):
            now = self.clock()
            self.tokens = min(self.burst, self.tokens + (now - self.updated) * self.rate)
            self.updated = now
            if self.tokens < cost:
                return False
            self.tokens -= cost
            return True
  - >-
    Revenue for the quarter rose by 8.4% to 61.2 million, helped by a mild spring and by two stores that opened in March.
    Gross margin slipped from 38.1% to 36.9%, as freight became dearer and the company chose not to pass the whole increase
    on to customers. Stock at the end of June was 14% higher than a year before, which the directors put down to early orders
    for the autumn range. They expect profit for the full year to be at the lower end of their earlier forecast, and have left
    the dividend unchanged at 4.5 cents a share. Analysts asked mostly about the lease on the northern warehouse, which ends
    next year and has not yet been renewed.
  - |
    {"order_id": "A-20419", "status": "shipped", "currency": "EUR", "items": [{"sku": "LAMP-07", "quantity": 2, "price": 34.5},
    {"sku": "CABLE-3M", "quantity": 1, "price": 7.99}], "gift": false, "note": null}

    SELECT region, COUNT(*) AS orders, ROUND(AVG(total), 2) AS mean_total
    FROM orders
    WHERE placed_at >= '2024-01-01' AND status <> 'cancelled'
    GROUP BY region
    HAVING COUNT(*) > 10
    ORDER BY mean_total DESC;
  - >-
    The lighthouse keeper's daughter had never seen the mainland by day. She knew it as a row of yellow lamps that came on
    at dusk and went out one by one, and she had given each of them an owner and a history. "That one is the baker," she told
    her father, "because it is always first in the morning." He said that it was more likely the railway station, and she did
    not speak to him until supper. Years later, when she stepped off the boat with one suitcase, she walked straight up the
    hill to look for it, and found a small, shuttered house with a bicycle against the wall and flour on the doorstep.
  - >-
    Die Bibliothek bleibt wegen Bauarbeiten bis Ende August geschlossen, doch bestellte Bücher können im Rathaus abgeholt
    werden. Nous avons pris le train de nuit pour éviter les embouteillages, et nous sommes arrivés juste à temps pour le petit
    déjeuner. El médico le recomendó caminar media hora cada día y beber menos café. 今天早上下了很大的雨，所以比赛推迟到下个星期六。
    Поезд опоздал на сорок минут, и мы пропустили начало спектакля.
  - |
    Here is how to compare the two plans.

    1. **Plan A** costs 12 a month plus 0.08 a minute, so 300 minutes cost 12 + 24 = 36.
    2. **Plan B** costs 30 a month with 250 minutes included, and 0.15 for each further minute, so 300 minutes cost 30 + 7.50 = 37.50.
    3. Below 225 minutes Plan A is cheaper, because 12 + 0.08 × 225 = 30.

    | Minutes | Plan A | Plan B |
    |---|---|---|
    | 100 | 20.00 | 30.00 |
    | 250 | 32.00 | 30.00 |

    In short, Plan B wins only in a narrow band around its allowance.
  - >-
    A vaccine shows the immune system a harmless part of a germ, so that it can prepare before it meets the real thing. Cells
    near the injection take up the material and carry it to the nearest lymph nodes, where the few B cells that happen to fit it
    begin to divide. Over the next two weeks their descendants compete, and those whose antibodies bind most tightly survive.
    Some become factories that release antibodies into the blood, while others lie dormant for years as memory cells. A second
    dose wakes these and repeats the selection, which is why protection is usually both stronger and longer-lasting after it.
  - >-
    I am sorry that the app keeps signing you out. That usually happens when the clock on the phone is wrong by more than a few
    minutes, because the sign-in token then looks as if it had expired. Could you open Settings, choose Date and Time, and turn
    on the automatic option? If it is already on, please remove the app, restart the phone and install it again; your saved
    lists are kept on our side and will come back. Should the problem continue, tell me the model of the phone and the version
    shown under Help, and I will pass both to our engineers today.
  - >-
    The canal was begun with more enthusiasm than money. Its promoters had promised a level route through soft ground, but
    within three miles the diggers struck rock, and the company had to go back to its shareholders twice before the first lock
    was finished. When it opened, eleven years late, the price of coal in the town fell by half overnight. Prosperity lasted one
    generation. The railway bought the canal in order to neglect it, the reeds closed in, and the last working boat passed through
    in the winter before the war. Volunteers have since restored about a third of its length.
  - |
    $ ./deploy.sh --env staging
    [12:04:31] INFO  pulling image web:2.14.1
    [12:04:58] WARN  health check 1/3 failed: connection refused (127.0.0.1:8080)
    [12:05:03] INFO  health check passed after 2 attempts

    function debounce(callback, delay) {
      let timer = null;
      return (...args) => {
        clearTimeout(timer);
        timer = setTimeout(() => callback(...args), delay);
      };
    }
  - >-
    Whether a promise binds us when keeping it helps nobody is an old question. One side says that the whole value of promising
    lies in its not being reopened whenever circumstances change, and that a person who recalculates each time has not really
    promised at all. The other replies that rules are made for people, and that to keep one at a pointless cost is a kind of
    vanity. Most of us live somewhere between the two: we break small promises for large reasons, and feel that we owe an apology
    even when we are sure that we did right.
