import { setTimeout } from 'node:timers/promises';

const POLL_MS: number = 5;

/** Whether the condition came true within `ms`. */
export async function until(condition: () => boolean, ms: number): Promise<boolean> {
  for (const deadline = performance.now() + ms; !condition(); await setTimeout(POLL_MS)) {
    if (performance.now() >= deadline) return false;
  }
  return true;
}
