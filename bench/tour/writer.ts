/** Moves a visitor from one city to another until it is killed, and prints each move's number once it is acknowledged. */
import { open } from '../../engine/index.js';
import { concurrently } from '../concurrently.js';
import { CITIES, type City, moveOf, MOVES } from './cities.js';

const [folder, writers] = process.argv.slice(2);
const bucket = await open(folder!);
const withMore =
  (more: number) =>
  (city: City): City => ({ ...city, visitors: (city.visitors ?? 0) + more });

let acknowledged = '';
function report(): void {
  process.stdout.write(acknowledged);
  acknowledged = '';
}

await concurrently(
  Number(writers),
  () => true,
  async (number) => {
    const [from, to] = moveOf(number);
    await bucket.transaction(
      async (tx) => {
        await tx.collection<City>(CITIES).update(from, withMore(-1));
        await tx.collection<City>(CITIES).update(to, withMore(1));
        await tx.collection(MOVES).insert(`${number}`, { from, to });
      },
      { durable: true },
    );
    if (acknowledged === '') process.nextTick(report);
    acknowledged += `${number}.\n`;
  },
);
