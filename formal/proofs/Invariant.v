(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* What holds of every tunnel whose applications keep the rule: its two ends take strict turns. *)
From Pacer.proofs Require Export Cues.

Definition deciding g := match timer g with Decide _ => 1 | _ => 0 end.
Definition looks_late g := match timer g with LookLate _ => true | _ => watched g end.

(* Of a flow of n exchanges. *)
Definition client_turns n x :=
  let k := exchange (go x) in
  let r := released (rx x) in
  k <= n /\ r <= k <= r + 1 /\
  (queued (tx x) = k \/ queued (tx x) = n + 1 /\ r = n /\ 0 < n /\ watched (go x) = false) /\
  (watched (go x) = true -> k = r /\ 0 < k) /\
  turned (go x) = (r <? arrived (rx x)).

Definition server_turns n x :=
  let r := released (rx x) in
  exchange (go x) = arrived (rx x) /\ turned (go x) = (r <? arrived (rx x)) /\
  if closing (rx x)
  then queued (tx x) = n + 1 /\ r = n /\ deciding (go x) = 0 /\ looks_late (go x) = false
  else queued (tx x) + deciding (go x) = r /\
       (looks_late (go x) = true \/ watched (go x) = true -> arrived (rx x) <= finished (tx x)).

Lemma same_end_spec s f s' f' : reflect (s = s' /\ f = f') (same_end s f s' f').
Proof.
  unfold same_end. destruct (N.eqb_spec f f'), s, s'; constructor; intuition discriminate.
Qed.

Lemma lookup_store {A} (d : A) t s f a s' f' :
  lookup d (store t s f a) s' f' = if same_end s f s' f' then a else lookup d t s' f'.
Proof.
  induction t as [|[[s0 f0] b] t IH]; cbn; [reflexivity|].
  destruct (same_end_spec s0 f0 s f) as [[-> ->]|]; cbn; [now destruct (same_end s f s' f')|].
  rewrite IH. destruct (same_end_spec s0 f0 s' f') as [[<- <-]|]; [|reflexivity].
  destruct (same_end_spec s f s0 f0) as [[<- <-]|]; tauto.
Qed.

Lemma lookup_stored {A} (d : A) t s f a : lookup d (store t s f a) s f = a.
Proof. rewrite lookup_store. now destruct (same_end_spec s f s f) as [|[]]. Qed.

Lemma peer_peer s : peer (peer s) = s.
Proof. now destruct s. Qed.

Section Invariant.
  Variables (c : schedule) (P : plan) (upto : sizes) (T : tenants).

  Definition role (t : tunnel) s f x y :=
    match s with
    | Client =>
        client_turns (exchanges P f) x /\ (opened t < f -> queued (tx x) = 0) /\
        forall t0 m, In (t0, m) (given y) -> t0 + grid c < grid_due (ticks t) + epoch c
    | Server =>
        server_turns (exchanges P f) x /\
        forall when, timer (go x) = Decide when ->
          when = anchor (go x) + decide (timing_of c (exchange (go x))) /\
          In (anchor (go x), upto Client f (exchange (go x))) (given y)
    end.

  Record invariant (t : tunnel) (z : table stream) : Prop := {
    all_send : forall s f,
      sending c P upto T s f (time t) (history_of z) (tx (at_end t s f)) (out (stream_at z s f));
    all_receive : forall s f,
      receiving P upto (peer s) f (finished (tx (at_end t (peer s) f))) (rx (at_end t s f))
        (inc (stream_at z s f));
    all_roles : forall s f, role t s f (at_end t s f) (inc (stream_at z s f));
    release_is_early : releasing (ticks t) = true -> time t + grid c < grid_due (ticks t) + epoch c
  }.

  Lemma invariant_at_start up1 up2 :
    messages_fit c P upto -> invariant (start c up1 up2) [].
  Proof.
    intro Fit. pose proof (starts_empty _ _ _ Fit) as Z. constructor; [..|discriminate]; intros s f.
    - constructor; unfold in_ring; cbn; rewrite ?Z; try discriminate; try split; try easy;
        intros; lia.
    - constructor; unfold has_had; cbn; rewrite ?Z; try discriminate; try lia.
      repeat split; [lia|easy].
    - destruct s; unfold role, client_turns, server_turns; cbn; repeat split; try easy; lia.
  Qed.

  (* Time passes, or the grid moves on. *)
  Lemma invariant_clock t z t' :
    invariant t z -> flows t' = flows t -> opened t' = opened t -> time t <= time t' ->
    grid_due (ticks t) <= grid_due (ticks t') ->
    (releasing (ticks t') = true -> time t' + grid c < grid_due (ticks t') + epoch c) ->
    invariant t' z.
  Proof.
    intros [S R Ro _] F O Ti G E. constructor; auto; intros s f; unfold at_end; rewrite F.
    - eapply sending_later; [apply S|exact Ti|apply extends_refl].
    - apply R.
    - specialize (Ro s f). destruct s; [|exact Ro]. destruct Ro as (? & ? & Early).
      unfold role. rewrite O. do 2 (split; [assumption|]). intros t0 m In. apply Early in In. lia.
  Qed.

  (* One end of one flow changes. *)
  Lemma invariant_update t z s f x y t' z' :
    invariant t z ->
    flows t' = store (flows t) s f x -> ticks t' = ticks t -> time t' = time t ->
    opened t <= opened t' ->
    z' = store z s f y \/ z' = z /\ y = stream_at z s f ->
    incl (given (inc (stream_at z s f))) (given (inc y)) ->
    sending c P upto T s f (time t) (history_of z) (tx x) (out y) ->
    receiving P upto (peer s) f (finished (tx (at_end t (peer s) f))) (rx x) (inc y) ->
    finished (tx (at_end t s f)) <= finished (tx x) ->
    role t' s f x (inc y) ->
    invariant t' z'.
  Proof.
    intros [S R Ro E] F K Ti O Z Given Sx Rx Fin Rox.
    assert (At : forall s' f', at_end t' s' f' = if same_end s f s' f' then x else at_end t s' f').
    { intros. unfold at_end. rewrite F. apply lookup_store. }
    assert (St : forall s' f',
               stream_at z' s' f' = if same_end s f s' f' then y else stream_at z s' f').
    { intros. destruct Z as [->|[-> ->]]; [apply lookup_store|].
      now destruct (same_end_spec s f s' f') as [[-> ->]|]. }
    constructor; [..|now rewrite K, Ti]; intros s' f'; rewrite (At s' f'), St.
    - apply sending_later with (now := time t) (h := history_of z); [|now rewrite Ti|].
      + now destruct (same_end_spec s f s' f') as [[<- <-]|].
      + intros s0 f0. unfold history_of. rewrite St.
        destruct (same_end_spec s f s0 f0) as [[<- <-]|]; auto using incl_refl.
    - apply receiving_later with (parts := finished (tx (at_end t (peer s') f'))).
      + now destruct (same_end_spec s f s' f') as [[<- <-]|].
      + rewrite At. now destruct (same_end_spec s f (peer s') f') as [[<- <-]|].
    - destruct (same_end_spec s f s' f') as [[<- <-]|]; [exact Rox|].
      specialize (Ro s' f'). destruct s'; [|exact Ro]. destruct Ro as (? & Un & ?).
      unfold role. rewrite K. split; [assumption|]. split; [|assumption]. intro. apply Un. lia.
  Qed.

  Lemma invariant_had t z s f :
    invariant t z -> has_had upto (peer s) f (releases t s f) (history_of z s f).
  Proof. intro I. apply I. Qed.

  (* Each count waits for the one before, round the loop from client to server and back. *)
  Definition in_turn n (a b : flow) :=
    released (rx b) <= arrived (rx b) <= finished (tx a) /\
    finished (tx a) <= queued (tx a) <= released (rx a) + 1 /\
    released (rx a) <= arrived (rx a) <= finished (tx b) /\
    finished (tx b) <= queued (tx b) <= finished (tx a) /\
    arrived (rx a) <= n /\ arrived (rx b) <= n.

  Lemma invariant_in_turn t z f :
    invariant t z -> in_turn (exchanges P f) (at_end t Client f) (at_end t Server f).
  Proof.
    intro I. assert (Le : forall o, finished o <= queued o) by (unfold finished, queued; lia).
    pose proof (Le (tx (at_end t Client f))). pose proof (Le (tx (at_end t Server f))).
    destruct (counts _ _ _ _ _ (all_receive _ _ I Client f)) as (? & ? & _).
    destruct (counts _ _ _ _ _ (all_receive _ _ I Server f)) as (? & ? & Closed).
    destruct (all_roles _ _ I Client f) as ((_ & ? & ? & _) & _).
    destruct (all_roles _ _ I Server f) as ((_ & _ & S) & _). unfold in_turn. cbn [peer] in *.
    destruct (closing _); [destruct (Closed eq_refl)|clear Closed]; destruct S as [S _]; lia.
  Qed.
End Invariant.
