/** JSON cannot hold this, so no expected.json has it. Released fixtures store it, so it never changes. */
export const TYPED = {
  at: new Date(1_700_000_000_123),
  big: 2n ** 70n,
  numbers: [NaN, Infinity, -Infinity],
  nested: new Map([[1n, new Set([new Date(0), 'plain'])]]),
  bytes: [Buffer.of(0, 255), Uint8Array.of(1, 2), Uint8Array.of(3).buffer],
};
