/**
 * A CAS is a 64-bit count of Unix nanoseconds. It is kept as whole seconds and the nanoseconds
 * left over, so that it can be stored, compared and printed in decimal without a BigInt.
 */
export interface CasParts {
  casSeconds: number;
  casNanos: number;
}

export const NANOS_PER_SECOND: number = 1_000_000_000;

export function formatCas(seconds: number, nanos: number): string {
  if (seconds === 0) return `${nanos}`;
  return nanos >= NANOS_PER_SECOND / 10
    ? `${seconds}${nanos}`
    : `${seconds}${`${nanos}`.padStart(9, '0')}`;
}
