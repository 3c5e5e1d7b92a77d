import { openStore } from '@millrace/storage';
import { expect, test } from 'vitest';
import { serve } from '../../rest/support.js';
import { HASTY } from '../../storage/suite.js';

test.each(['s3', 'gs', 'az'])('%s:// reads Retry-After from the errors of its SDK', async (scheme) => {
  const server = await serve((_, response) => response.writeHead(503, { 'retry-after': '3600' }).end());
  const credentials = { endpoint: server.url, anonymous: true, ...(scheme === 's3' && { region: 'us-east-1' }) };
  await expect(openStore(`${scheme}://bucket`, credentials, HASTY).file('a')).rejects.toThrow('a wait of 3600 s');
  expect(server.seen).toHaveLength(1);
});
