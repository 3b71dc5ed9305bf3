// Loaded into a node. It holds back what each link sends, by its own delay, as a network would.
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';
// Over bare loopback every replica has every record by the time that its active copy is killed.

/** The URL's query may give another. */
const DELAY_MS_MAX = Number(new URL(import.meta.url).search.slice(1) || 40);
const delays = new WeakMap();
let isDue = false;

onReaching(Failpoint.PeerSend, ({ channel, message }) => {
  if (message.start && !delays.has(channel))
    delays.set(channel, Math.ceil(Math.random() * DELAY_MS_MAX));
  if (isDue || !delays.has(channel)) return false;
  // A start refers to state that goes on changing.
  const copy = message.start ? structuredClone(message) : message;
  setTimeout(() => {
    isDue = true;
    channel.send(copy);
    isDue = false;
  }, delays.get(channel));
  return true;
});
