// Loaded into a node. It holds back what each link sends, by its own delay, as a network would.
// Over bare loopback every replica has every record by the time that its active copy is killed.
import { Channel } from '../../../dist/engine/replication/channel.js';

/** The URL's query may give another. */
const DELAY_MS_MAX = Number(new URL(import.meta.url).search.slice(1) || 40);
const delays = new WeakMap();
const { send } = Channel.prototype;

Channel.prototype.send = function (message) {
  if (message.start && !delays.has(this)) delays.set(this, Math.ceil(Math.random() * DELAY_MS_MAX));
  if (!delays.has(this)) return send.call(this, message);
  // A start refers to state that goes on changing.
  const copy = message.start ? structuredClone(message) : message;
  setTimeout(() => send.call(this, copy), delays.get(this));
};
