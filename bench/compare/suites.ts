/** A suite runs its workloads in order on one store, which the first of them fills. */
import {
  cities,
  countries,
  customers,
  type Dataset,
  earthquakes,
  films,
  randomBytes,
} from './datasets.js';
import { gets, load, updates, type Workload } from './workloads.js';
import { ycsb } from './ycsb.js';

export interface Suite {
  title: string;
  /** At full scale. */
  documents: number;
  dataset(): Dataset;
  /** Its documents come from a package in bench/peers. */
  needsPeers?: true;
  workloads: readonly Workload[];
}

const IN_FLIGHT_MAX: number = 1000;
const IN_FLIGHT_BYTES_MAX: number = 64_000_000;

export const HEADLINE: readonly Workload[] = [
  load('load', 'Load, 1,000 in flight, until persisted', IN_FLIGHT_MAX),
  updates('durable-256', 'Durable updates, 256 writers', 256, 'putDurably'),
  updates('durable-16', 'Durable updates, 16 writers', 16, 'putDurably'),
  updates('durable-1', 'Durable updates, 1 writer', 1, 'putDurably'),
  updates('plain', 'Plain updates, one at a time', 1, 'put'),
  gets('get', 'Get, uniform'),
  gets('get-hot', 'Get, 10,000 hot keys', 10_000),
];

function loadAndGet(
  title: string,
  documents: number,
  dataset: () => Dataset,
  width: number = IN_FLIGHT_MAX,
): Suite {
  const name = title.toLowerCase().replace(' ', '');
  const workloads = [
    load(`load-${name}`, `${title}: load`, width),
    gets(`get-${name}`, `${title}: get`),
  ];
  return { title, documents, dataset, workloads };
}

function sized(title: string, bytes: number, documents: number): Suite {
  const width = Math.min(IN_FLIGHT_MAX, IN_FLIGHT_BYTES_MAX / bytes);
  return loadAndGet(title, documents, () => randomBytes(bytes), width);
}

export const suites: readonly Suite[] = [
  {
    title: 'Customers',
    documents: 1_000_000,
    dataset: customers,
    workloads: [...HEADLINE, ...ycsb],
  },
  sized('100 B', 100, 1_000_000),
  sized('4 KB', 4000, 100_000),
  sized('64 KB', 64_000, 8000),
  sized('1 MB', 1_000_000, 500),
  loadAndGet('Cities', 4 * 171_075, cities),
  { ...loadAndGet('Countries', 100_000, countries), needsPeers: true },
  { ...loadAndGet('Films', 200_000, films), needsPeers: true },
  { ...loadAndGet('Earthquakes', 200_000, earthquakes), needsPeers: true },
];

export const WORKLOADS: readonly Workload[] = suites.flatMap(({ workloads }) => workloads);
