/** The thread of `asker.ts`. It answers each question, with undefined if no owner has. */
import { workerData } from 'node:worker_threads';
import type { AskerData } from './asker.js';
import type { Channel, Frame } from './channel.js';
import { dial } from './handshake.js';
import { FromOwner } from './protocol.js';

const { folder, port, answers } = workerData as AskerData;
let channel: Channel | undefined;

async function ask(question: Uint8Array): Promise<Frame | undefined> {
  if (channel?.isClosed !== false)
    channel = (await dial(folder, { waitIfBusy: false, isBucket: false }))?.channel;
  channel?.send(Buffer.from(question));
  for (;;) {
    const frame = await channel?.receive();
    if (frame?.message[0] !== FromOwner.Beat) return frame;
  }
}

port.on('message', async (question: Uint8Array) => {
  port.postMessage(await ask(question).catch(() => undefined));
  Atomics.add(answers, 0, 1);
  Atomics.notify(answers, 0);
});
