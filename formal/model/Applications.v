(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* The hypotheses of the rule's second half. None of them speaks of the network or the tunnel. *)
From Pacer.model Require Export Filler.

(* What is public about a workload. Flows are numbered from 1, in the order of their connections. *)
Record plan := {
  exchanges : N -> N; (* of each flow *)
  closes : N -> bool; (* whether both ends have closed by the flow's last exchange *)
  class_id : N -> N -> N; (* flow, exchange: what the server indicates *)
  not_before : N -> N -> N; (* flow, exchange: a time that the client waits for *)
  after : N -> N -> list (N * N) (* flow, exchange: replies on other flows that it waits for *)
}.

(* What is secret, besides all delays. End, flow, k: the mark at which its first k messages end. *)
Definition sizes := side -> N -> N -> N.

Definition valid c :=
  0 < grid c /\ forall k id, 0 < request_cells (timing_of c k) /\ 0 < cells (class_of c k id).

Section Hypotheses.
  Variables (c : schedule) (P : plan) (upto : sizes) (T : tenants).

  Definition reply_class f k := class_of c k (class_id P f k).

  Definition cells_for s f k :=
    match s with Client => request_cells (timing_of c k) | Server => cells (reply_class f k) end.

  (* The replies that request k waits for. *)
  Definition awaited f k := (if 1 <? k then [(f, k - 1)] else []) ++ after P f k.

  Record messages_fit : Prop := {
    starts_empty : forall s f, upto s f 0 = 0;
    only_grows : forall s f k, upto s f k <= upto s f (k + 1);
    then_stops : forall s f k, exchanges P f <= k -> upto s f (k + 1) = upto s f k;
    connects : forall s f, 0 < exchanges P f -> 2 <= upto s f 1;
    fits_class : forall s f k, k < exchanges P f ->
      upto s f (k + 1) <= reach (payload c) (cells_for s f (k + 1)) (upto s f k);
    (* Nobody can react to nothing. A connect, or a FIN, is something. *)
    requests_show : forall f k, k < exchanges P f -> upto Client f k < upto Client f (k + 1);
    replies_show : forall f k i m, k < exchanges P f -> In (i, m) (awaited f (k + 1)) ->
      upto Server i (m - 1) < upto Server i m;
    ends_as_planned : forall f k, 0 < k <= exchanges P f ->
      has_fin (upto Client f k) && has_fin (upto Server f k) = closes P f && (k =? exchanges P f)
  }.

  (* The application at s was handed all of its peer's message k, at a time that meets `when`. *)
  Definition handed (h : history) s f k (when : N -> Prop) :=
    exists t m, In (t, m) (h s f) /\ upto (peer s) f k <= m /\ when t.

  (* It has all that its own message k reacts to. *)
  Definition cued h now s f k when :=
    match s with
    | Server => handed h Server f k when
    | Client => not_before P f k <= now /\
                forall i m, In (i, m) (awaited f k) -> handed h Client i m when
    end.

  (*
   * The time for reacting to what was handed over at t is up. Rings are read once an epoch, so a
   * client has the whole epochs in a grid step.
   *)
  Definition time_is_up now s f k t :=
    match s with
    | Client => t + grid c < now + epoch c
    | Server => t + delay (reply_class f k) <= now
    end.

  (* Between its cue and its deadline, a message may be written at any times, in any pieces. *)
  Record keeps_the_rule : Prop := {
    closed_loop : forall s f k now h,
      upto s f k < written T s f now h ->
      k < exchanges P f /\ cued h now s f (k + 1) (fun _ => True);
    writes_in_time : forall s f k now h,
      k < exchanges P f -> upto s f k <= written T s f now h ->
      cued h now s f (k + 1) (time_is_up now s f (k + 1)) ->
      upto s f (k + 1) <= written T s f now h;
    indicates_in_time : forall f k now h,
      0 < k <= exchanges P f ->
      handed h Server f k (fun t => t + decide (timing_of c k) <= now) ->
      indicated T f k now h = class_id P f k
  }.
End Hypotheses.

Definition follows c P T := exists upto, messages_fit c P upto /\ keeps_the_rule c P upto T.
