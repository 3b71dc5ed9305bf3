/** The documents that the benchmarks store: about 240 bytes of JSON, under keys in no order. */
export interface Customer {
  id: number;
  name: string;
  email: string;
  city: string;
  tags: string[];
  balance: number;
  active: boolean;
  version: number;
  note: string;
}

const CITIES: readonly string[] = ['Lisbon', 'Nairobi', 'Osaka', 'Quito', 'Tallinn', 'Winnipeg'];

/** A permutation of the 32-bit numbers, so that keys look random and never collide. */
export function scramble(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x7feb352d);
  const twice = Math.imul(once ^ (once >>> 15), 0x846ca68b);
  return (twice ^ (twice >>> 16)) >>> 0;
}

export function keyOf(id: number): string {
  return `customer:${scramble(id)}`;
}

export function customer(id: number, version: number): Customer {
  const noise = scramble(id ^ 0x5bd1e995) >>> 2;
  return {
    id,
    name: `Customer ${noise}`,
    email: `customer${noise}@example.com`,
    city: CITIES[noise % CITIES.length]!,
    tags: ['retail', 'newsletter'],
    balance: noise % 100_000,
    active: noise % 3 !== 0,
    version,
    note: 'Prefers delivery on weekdays, after five. Ring the bell twice.',
  };
}
