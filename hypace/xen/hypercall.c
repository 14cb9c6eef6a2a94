// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The hypercall's entry. An argument is copied in once a try, and only the copy is used. */
#include <xen/hypercall.h>

#include "host.h"

#define CALL_OP(call) ((call)&0xff)
#define CALL_VERSION(call) (((call) & ~CALL_SUBMITTED) >> 8)
/* Set in a continuation. A guest that forges it gets its own last answer again. */
#define CALL_SUBMITTED (1u << 31)

union argument {
	struct hypace_attach attach;
	struct pacer_command command;
	struct hypace_domain domain;
	struct hypace_host host;
	struct hypace_core core;
};

/* Returns the size of the op's argument, or -ENOSYS. */
static long argument_bytes(unsigned int op)
{
	switch (op) {
	case HYPACE_OP_ATTACH:
		return sizeof(struct hypace_attach);
	case HYPACE_OP_DETACH:
		return 0;
	case HYPACE_OP_COMMAND:
		return sizeof(struct pacer_command);
	case HYPACE_OP_ALLOW:
	case HYPACE_OP_REVOKE:
	case HYPACE_OP_NEXT_DOMAIN:
		return sizeof(struct hypace_domain);
	case HYPACE_OP_HOST:
		return sizeof(struct hypace_host);
	case HYPACE_OP_CORE:
		return sizeof(struct hypace_core);
	}
	return -ENOSYS;
}

static int change_grant(unsigned int op, const struct hypace_domain *grant)
{
	struct domain *d = rcu_lock_domain_by_id(grant->domain);
	int error;

	if (!d)
		return -ESRCH;
	error = op == HYPACE_OP_ALLOW ? control_allow(d, grant) : control_revoke(d);
	rcu_unlock_domain(d);
	return error;
}

static int describe_first_core(struct hypace_host *host)
{
	struct hypace_core first = { .index = 0 };
	int error = control_describe_core(&first);

	*host = first.host;
	return error;
}

static int dispatch(unsigned int op, union argument *argument, bool *submitted)
{
	struct domain *caller = current->domain;

	switch (op) {
	case HYPACE_OP_ATTACH:
		return control_attach(caller, &argument->attach);
	case HYPACE_OP_DETACH:
		return control_detach(caller);
	case HYPACE_OP_COMMAND:
		return control_command(caller, &argument->command, submitted);
	}

	if (!is_control_domain(caller))
		return -EPERM;
	switch (op) {
	case HYPACE_OP_NEXT_DOMAIN:
		return control_next_domain(&argument->domain);
	case HYPACE_OP_HOST:
		return describe_first_core(&argument->host);
	case HYPACE_OP_CORE:
		return control_describe_core(&argument->core);
	default:
		return change_grant(op, &argument->domain);
	}
}

long do_hypace_op(unsigned int call, XEN_GUEST_HANDLE_PARAM(void) handle)
{
	XEN_GUEST_HANDLE_PARAM(char) guest = guest_handle_cast(handle, char);
	long result, bytes = argument_bytes(CALL_OP(call));
	bool submitted = call & CALL_SUBMITTED;
	union argument argument;

	BUILD_BUG_ON(HYPACE_HYPERCALL != __HYPERVISOR_hypace_op);
	BUILD_BUG_ON(HYPACE_VIRQ_RINGS != VIRQ_ARCH_7 || HYPACE_VIRQ_DETACHED != VIRQ_ARCH_6);

	if (!hypace_core_count)
		return -EOPNOTSUPP;
	if (CALL_VERSION(call) != HYPACE_VERSION)
		return -EACCES;
	if (bytes < 0)
		return bytes;

	if (copy_from_guest((char *)&argument, guest, bytes))
		result = -EFAULT;
	else
		result = dispatch(CALL_OP(call), &argument, &submitted);
	if (!result && copy_to_guest(guest, (char *)&argument, bytes))
		result = -EFAULT;
	hypace_wipe(&argument, sizeof(argument)); /* A command may carry a key. */

	if (result == -ERESTART)
		result = hypercall_create_continuation(__HYPERVISOR_hypace_op, "ih",
						       call | (submitted ? CALL_SUBMITTED : 0),
						       handle);
	return result;
}
