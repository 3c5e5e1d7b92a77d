import { exitWithError } from 'millrace';
import config from './millrace.config.js';

const helpDesk = config.pipeline('help_desk');
await helpDesk.run().catch(exitWithError);

console.table(
  await helpDesk.query(`
    SELECT subject, reporter__team AS team, count(replies.ticket_id) AS replies
    FROM tickets LEFT JOIN replies ON replies.ticket_id = tickets.id
    GROUP BY ALL ORDER BY replies DESC`),
);
