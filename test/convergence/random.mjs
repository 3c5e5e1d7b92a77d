/** Random choices that a seed repeats. The generator is Mulberry32. */
export function seededRandom(seed) {
  let state = Math.imul(seed, 0x9e3779b1);

  function next() {
    state = (state + 0x6d2b79f5) | 0;
    let bits = Math.imul(state ^ (state >>> 15), state | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  }

  const chance = (probability) => next() < probability;
  const between = (lowest, highest) => lowest + Math.floor(next() * (highest - lowest + 1));
  const pick = (choices) => choices[between(0, choices.length - 1)];

  /** Picks a key of `weights`. A weight is a whole number, or false to rule its key out. */
  function weighted(weights) {
    const tickets = Object.entries(weights).flatMap(([key, weight]) => new Array(weight || 0).fill(key));
    return pick(tickets);
  }

  return { chance, between, pick, weighted };
}
