/** One engine's run through the workloads, in a process of its own. Prints operations a second. */
import { type EngineName, engines } from './engines.js';
import { type Scale, workloads } from './workloads.js';

export interface Trial extends Scale {
  engine: EngineName;
  folder: string;
}

const trial = JSON.parse(process.argv[2]!) as Trial;
const engine = await engines[trial.engine](trial.folder);
const rates: number[] = [];
for (const workload of workloads) {
  await workload.warmUp?.(engine, trial);
  const start = performance.now();
  const count = await workload.run(engine, trial);
  rates.push((1000 * count) / (performance.now() - start));
}
await engine.close();
console.log(JSON.stringify(rates));
