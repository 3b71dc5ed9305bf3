// Opens a store with the options given, and runs each line of its input as the body of an async function.
// It answers each with a line of JSON: the result, or the error's name and message.
import { createInterface } from 'node:readline';
import * as settledb from 'settledb';

const [dir, options, uid] = process.argv.slice(2);
const AsyncFunction = (async () => {}).constructor;
const answer = (call) =>
  call.then(
    (result) => console.log(JSON.stringify({ result })),
    ({ name, message }) => console.log(JSON.stringify({ error: name, message })),
  );

if (uid !== undefined) {
  // The other user may not be able to read the package, so all that it needs is loaded first.
  await settledb.open(`${dir}-none`, { create: false }).catch(() => {});
  process.setgroups([]);
  process.setgid(Number(uid));
  process.setuid(Number(uid));
}
const opening = settledb.open(dir, JSON.parse(options));
await answer(opening.then(() => 'open'));
const bucket = await opening.catch(() => process.exit());
for await (const line of createInterface({ input: process.stdin })) {
  const run = new AsyncFunction('bucket', 'docs', 'settledb', line);
  await answer(run(bucket, bucket.defaultCollection(), settledb));
}
