"""The requests that a site makes to the server, and the time limits that both ends count on.

Sites only connect outwards, over one kept-alive connection with mutual TLS. The certificate says which site is asking,
so no request names a site. A header carries a random session id, which tells two `join` commands of one site apart.

    GET  /admission                        Is this certificate accepted?
    POST /poll                             Wait briefly for a task. Gives its id and size, or 204.
    GET  /tasks/ID?offset=&length=         Read a chunk of the task.
    POST /heartbeat                        The site is alive, and busy with a task.
    PUT  /replies/ID?offset=&size=&last=   Write a chunk of the reply. `last` says that the site takes no more tasks.
    POST /leave                            The session is over.

Every request can be repeated without harm, and a task is offered until its whole reply has arrived. So the cure for
any network fault is to ask again.
"""

from http import HTTPStatus

# The number changes whenever a site and a server of different releases could misunderstand each other.
PATH_PREFIX = "/flkit/1"
SESSION_HEADER = "flkit-session"

CERTIFICATE_REFUSED = HTTPStatus.FORBIDDEN
NAME_IN_USE = HTTPStatus.CONFLICT
TASK_WITHDRAWN = HTTPStatus.GONE

MAX_CHUNK_BYTES = 2**22

# A healthy site makes a request at least this often: the server holds a poll for so long, and a busy site sends
# heartbeats at this interval.
POLL_SECONDS = 2.0
# A site abandons a request on which no byte has moved for this long. It is the most that one fault can cost.
STALL_SECONDS = 6.0
# A site that has met one fault is heard again within this time.
RECOVERY_SECONDS = 12.0
# A site that has been silent for this long is absent.
ABSENCE_SECONDS = 60.0
