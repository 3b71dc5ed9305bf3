/** Writes durably until it is killed, and prints each write's number once it is acknowledged. */
import { DurabilityLevel, open } from '../../engine/index.js';
import { concurrently } from '../concurrently.js';
import { cities, type City, COLLECTION, keys, SCOPE } from './cities.js';

const [folder, writers] = process.argv.slice(2);
const bucket = await open(folder!, { waitIfBusy: true });
const collection = bucket.scope(SCOPE).collection<City>(COLLECTION);
const durably = { durabilityLevel: DurabilityLevel.PersistToMajority };

let acknowledged = '';
function report(): void {
  process.stdout.write(acknowledged);
  acknowledged = '';
}

await concurrently(
  Number(writers),
  () => true,
  async (write) => {
    const index = write % cities.length;
    const visits = 1 + Math.floor(write / cities.length);
    await collection.upsert(keys[index]!, { ...cities[index]!, visits }, durably);
    if (acknowledged === '') process.nextTick(report);
    acknowledged += `${write}.\n`;
  },
);
