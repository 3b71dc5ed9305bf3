/** A small seeded generator, so that a failing case can be run again from its number. */
export function seeded(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  const below = (limit) => {
    state = (state + 0x7f4a7c15) | 0;
    const once = Math.imul(state ^ (state >>> 16), 0x7feb352d);
    const twice = Math.imul(once ^ (once >>> 15), 0x846ca68b);
    return Math.floor((((twice ^ (twice >>> 16)) >>> 0) / 2 ** 32) * limit);
  };
  return {
    below,
    pick: (items) => items[below(items.length)],
    bytes: (length) => Buffer.from(Array.from({ length }, () => below(256))),
  };
}
