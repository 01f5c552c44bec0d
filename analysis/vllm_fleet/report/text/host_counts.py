"""A number of hosts in words: what it assumes, how sure it is, and how much room it leaves."""

import math
from collections.abc import Iterator

from vllm_fleet.contract.replay import CONVERSATION_HEADER
from vllm_fleet.counting.demand import Demand
from vllm_fleet.counting.estimate import Estimate
from vllm_fleet.counting.host_count import HostCount
from vllm_fleet.counting.replays import ReplayedFleet
from vllm_fleet.counting.slo_windows import SloCheck
from vllm_fleet.report.text.formatting import HOURS_A_MONTH, format_number, listed, money, plural

_FAR_BEYOND = 2  # Times the requests in flight that any run had.
_OTHER_TEXTS = 0.25  # A sample differs from its log by less, and a batch_size by more.


def rate_words(rate: float) -> str:
    return f"{rate:.3g}" if rate < 1000 else f"{rate:,.0f}"


def a_second(rate: float) -> str:
    return f"{rate_words(rate)} request{'' if rate_words(rate) == '1' else 's'} a second"


def count_words(count: HostCount) -> str:
    return plural(count.enough, "host") if count.enough else f"about {plural(count.needed, 'host')}"


def cost_words(hourly: float, currency: str | None) -> str:
    return f"{money(hourly, currency)} an hour and {money(hourly * HOURS_A_MONTH, currency)} a month"


def assumptions(estimate: Estimate) -> str:
    """Returns the peak, the replies, the balancer and the cache that a count rests on, to follow "It assumes"."""
    return "; ".join(
        [_peak(estimate.demand), *_replies(estimate.demand), _balancer(estimate), f"and {_cache(estimate)}"]
    )


def confidence(count: HostCount) -> str:
    estimate = count.estimate
    if not estimate:
        return "With no SLO, the number is the rate over one host's best throughput, so any burst would queue."
    if not (count.enough and estimate.confirmation):
        fewest, most = count.fewest, max(estimate.most or 0, count.needed)
        spread = f", and the noise of its runs allows {fewest} to {most}" if estimate.most and fewest < most else ""
        return f"The number comes from a simulation of the server as its runs show it{spread}."
    return f"That many are enough. {_replayed(estimate.confirmation)} {_simulated(count, estimate)}"


def _replayed(fleet: ReplayedFleet) -> str:
    share = "The peak" if fleet.hosts == 1 else f"One host's share of the peak on {fleet.hosts} hosts"
    replays = plural(len(fleet.runs), "replay")
    if fleet.slo_check.meets:
        requests = plural(fleet.requests, "request")
        return f"{share} met the SLO on the real server, with {_times(fleet.slo_check)} over {requests} in {replays}."
    return (
        f"{share} met the SLO on the real server in {fleet.runs_that_meet} of {replays}, though not in all together. "
        "A host that is slower than the others needs the balancer to spare it."
    )


def _simulated(count: HostCount, estimate: Estimate) -> str:
    assert estimate.confirmation
    slower = f"if the server is {estimate.caution - 1:.0%} slower, as the noise of its runs allows"
    if estimate.confirmation.hosts < count.recommended:
        return f"In a simulation it takes {count.recommended} to carry the load {slower}."
    fewer = f" As few as {count.needed} might do." if count.needed < count.recommended else ""
    return f"In a simulation they carry the load even {slower}.{fewer}"


def room(count: HostCount, currency: str | None) -> str:
    spare = f"One spare host makes it {count.recommended + 1}"
    if count.hourly_cost_with_spare:
        spare += f", for {cost_words(count.hourly_cost_with_spare, currency)}"
    highest = count.highest_rate or count.peak_rate
    growth = highest / count.peak_rate
    if growth < 1.02:
        return f"{spare}. Without it, the traffic has no room to grow."
    more = f"{growth:,.{0 if growth >= 10 else 1}f}-fold" if growth >= 2 else f"by {growth - 1:.0%}"
    return f"{spare}. Without it, the traffic can grow {more}, to a peak of {a_second(highest)}."


def cautions(estimate: Estimate) -> Iterator[str]:
    """Yields a clause for each thing that weakens a count."""
    if estimate.why_no_replay:
        yield f"no replay can confirm it, because {estimate.why_no_replay}"
    if miss := estimate.largest_miss:
        yield _missed(miss)
    if estimate.confirmation and estimate.is_confirmation_outdated:
        yield f"replays met the SLO for {estimate.confirmation.hosts} hosts, and fewer have not been tried"
    if estimate.has_too_short_replays and not estimate.enough:
        yield f"the replays so far have too few requests to tell p{estimate.slo.highest_percentile:g}"
    if estimate.search.safe_rate < math.inf:
        carried = a_second(estimate.search.safe_rate)
        yield f"the server broke down under load, so no host is given over the {carried} that it carried below that"
    texts, measured = estimate.demand.texts_a_request, estimate.demand.texts_measured
    if not math.isclose(texts, measured, rel_tol=_OTHER_TEXTS):
        yield f"it is for your log's own texts, {texts:.3g} to a request, where those measured had {measured:.3g}"
    if estimate.demand.has_times and not estimate.demand.is_whole:
        yield "the log is so long that only the stretch around its peak was simulated"
    in_flight = estimate.in_flight_at_the_peak
    if in_flight > _FAR_BEYOND * max(estimate.fit.most_in_flight, 1):
        yield (
            f"each host would have about {in_flight:.0f} requests in flight, "
            f"and no run had more than {max(estimate.fit.most_in_flight, 1):.0f}"
        )


def weakness_notes(count: HostCount) -> Iterator[str]:
    """Yields a sentence with all that weakens a count or the runs that it rests on, if anything does."""
    series = count.capacity.series
    weaknesses = list(cautions(count.estimate)) if count.estimate else []
    weaknesses += [f"runs failed at {load}" for load in series.overloaded]
    if any(point.suspect for point in series.points.values()):
        weaknesses.append("some of its runs are suspect")
    if weaknesses:
        yield f"Note that {'; '.join(weaknesses)}."


def _missed(fleet: ReplayedFleet) -> str:
    outcome = "lost requests or their server" if fleet.broke_down else "missed the SLO"
    words = f"the replays for {plural(fleet.hosts, 'host')} {outcome}"
    if any(run.disturbed for run in fleet.runs):
        words += " while other work disturbed the host, so confirm under a new fleet_study once it is quiet"
    return words


def _peak(demand: Demand) -> str:
    rate = a_second(demand.peak_rate)
    if not demand.has_times:
        return f"{rate}, arriving at random with no bursts"
    seconds = demand.peak_seconds
    peak = f"a peak of {rate} over {f'{seconds / 60:.2g} minutes' if seconds >= 120 else f'{seconds:.3g} seconds'}"
    if not demand.target_rate:
        return f"your log at its own times and with its bursts, at {peak}"
    if demand.peak_rate < demand.logged_peak:
        return f"{peak}, made by leaving conversations out of your log, whose own is {rate_words(demand.logged_peak)}"
    return f"{peak}, made by growing your log and its bursts alike, from {rate_words(demand.logged_peak)}"


def _replies(demand: Demand) -> Iterator[str]:
    if demand.reply_stretch == 1:
        yield "replies as long as the logged ones"
    elif demand.reply_stretch:
        yield f"replies {demand.reply_stretch:g} times as long as the logged ones, as this model's own were"


def _balancer(estimate: Estimate) -> str:
    if estimate.routing == "least connections":
        return "a balancer that picks the host with the fewest connections"
    hosts = estimate.simulated_without_keeping
    without = "no number of hosts would do"
    if hosts and estimate.simulated:
        without = f"it takes about {max(hosts / estimate.simulated - 1, 0):.0%} more hosts"
    header = f"your clients' {CONVERSATION_HEADER} header"
    return f"a balancer that keeps each conversation on its host, by {header}, without which {without}"


def _cache(estimate: Estimate) -> str:
    trial = estimate.at_the_peak
    share = int(trial.outcome.cached.sum()) / int(trial.schedule.prompts.sum())
    if share < 0.005:
        return "no help from the prefix cache"
    tokens = estimate.fit.model.limits.cache_tokens
    size = f"of {tokens:,} tokens" if tokens else "that never fills, as its size is unknown,"
    return f"a prefix cache {size} that has {share:.0%} of the prompts' tokens"


def _times(slo_check: SloCheck) -> str:
    figures = []
    for objective, value in slo_check.observed_ms.items():
        figures.append(f"a {objective.latency.of(objective.statistic).label} of {format_number(value)} ms")
    return listed(figures)
