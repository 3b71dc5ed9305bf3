import { openTemporary } from 'settledb';

async function main() {
  const bucket = await openTemporary({ vbuckets: 4 });
  await bucket.defaultCollection().upsert('a', 1);
  await bucket.compact();
  if (bucket.stats().log.checkpoints > 0) console.log('checkpointed');
  await bucket.close();
}

main().catch(({ code, message }) => console.log(code, message));
