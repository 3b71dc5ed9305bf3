/**
 * A CAS is a 64-bit count of Unix nanoseconds. It is kept as whole seconds and the nanoseconds
 * left over, so that it can be stored, compared and printed in decimal without a BigInt.
 */
export interface CasParts {
  casSeconds: number;
  casNanos: number;
}

export const NANOS_PER_SECOND: number = 1_000_000_000;

/** V8 keeps each number that it prints in a cache, which the nanoseconds would only churn. */
const TRIPLES: readonly string[] = Array.from({ length: 1000 }, (_, n) => `${n}`.padStart(3, '0'));

export function formatCas(seconds: number, nanos: number): string {
  if (seconds === 0) return `${nanos}`;
  const micros = Math.floor(nanos / 1000);
  const millis = Math.floor(micros / 1000);
  return `${seconds}${TRIPLES[millis]}${TRIPLES[micros % 1000]}${TRIPLES[nanos % 1000]}`;
}
